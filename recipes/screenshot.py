"""Makes docs/images/page.png: the page in Chromium, part of the way through hearing a bundled sample.

    python recipes/screenshot.py [--dark] [--phone] [--model base] [--out FILE]

It starts `ced serve` and plays the sample as the microphone, so the text and the latency shown are real.
Run it on an idle machine, with the `dev` extra and chromium on PATH.
"""

import argparse
import sys
from pathlib import Path

from ced.support.environment import samples_dir

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser import chromium  # noqa: E402
from live_server import server_process  # noqa: E402

DESKTOP = {"viewport": {"width": 1200, "height": 720}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}

# Taking a picture is slow. So once enough text is shown, the page stops receiving messages and audio.
FREEZE = """
for (const kind of [WebSocket, MessagePort]) {
  const { set } = Object.getOwnPropertyDescriptor(kind.prototype, "onmessage");
  Object.defineProperty(kind.prototype, "onmessage", {
    set(handler) {
      set.call(this, handler && ((message) => {
        const [solid, dim] = [".committed", ".partial"].map((s) => document.querySelector(s)?.textContent);
        window.frozen ||= solid?.split(" ").length >= 20 && dim?.length > 3;
        if (!window.frozen) handler(message);
      }));
    },
  });
}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description="Take a screenshot of the page in use.")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--phone", action="store_true")
    parser.add_argument("--model", default="base")
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "images" / "page.png")
    arguments = parser.parse_args()
    with (
        server_process("--model", arguments.model, "--language", "en") as server,
        chromium(samples_dir() / "demo.wav") as browser,
    ):
        page = browser.new_page(
            **(PHONE if arguments.phone else DESKTOP),
            device_scale_factor=1.5,
            color_scheme="dark" if arguments.dark else "light",
            permissions=["microphone"],
        )
        page.add_init_script(FREEZE)
        page.goto(server.http_url)
        page.locator("#model").wait_for()
        page.keyboard.press("Space")
        page.wait_for_function("() => window.frozen", polling=200, timeout=90_000)
        page.screenshot(path=arguments.out, animations="disabled")
    print(arguments.out)


if __name__ == "__main__":
    main()
