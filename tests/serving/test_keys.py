"""Keys as operators write them down."""

import pytest

from ced import SettingsError
from ced.serving.config import read_api_keys

LONG, OTHER = "k3Yq8vB1xZ0mN7pL5tR2wA9s", "f00dcafe-0123-4567-89ab-cdef01234567"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    monkeypatch.delenv("CED_API_KEY", raising=False)
    monkeypatch.delenv("CED_API_KEY_FILE", raising=False)


def from_file(tmp_path, content, given=None):
    (tmp_path / "keys.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_api_keys(given, tmp_path / "keys.txt")


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("sesame  # billing team\n", ["sesame"]),
        ("sesame\t#billing,team", ["sesame"]),
        ("sesame\u00a0# billing", ["sesame"]),
        ("# page one\x0cbilling\u2028team\nsesame", ["sesame"]),
        ("\ufeffsesame\r\n\ufeff#joined\r\nsecond\rthird", ["sesame", "second", "third"]),
        ("se#same\n//8Ab3+x=\n[3x!:\n", ["se#same", "//8Ab3+x=", "[3x!:"]),
        ("sesame,\n,,\n", ["sesame"]),
        (f"{LONG}, {OTHER} # both\n", [LONG, OTHER]),
        (f"{LONG} {OTHER}\n", [LONG, OTHER]),
    ],
)
def test_a_file_gives_its_keys_and_nothing_else(tmp_path, content, keys):
    assert list(from_file(tmp_path, content)) == keys


def test_a_key_file_as_notepad_saves_it(tmp_path):
    content = b"\xef\xbb\xbffirst\r\n\r\n# retired\r\n second \r\n"
    assert from_file(tmp_path, content, ["given"]) == ("given", "first", "second")


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{LONG}{note}"
            for note in (" billing", "# billing team", ",billing", "\tann@example.com", " // x")
        ),
        *(f"{lead}{LONG}" for lead in ("billing: ", "- ", "export CED_API_KEY=", "Bearer ", "1. ")),
        *("[billing]", "[team-2]", "billing:", "---", "[", "```", '""', "api_key", "KEY", "keys"),
        *("//billing", ";billing", "--billing", "sep=;", "token", "Secrets", '"api-key"'),
        "\u200b#billing",
        "\x1a",
    ],
)
def test_a_line_that_would_make_a_stray_word_a_key_is_refused_by_its_number(tmp_path, line):
    with pytest.raises(SettingsError, match="line 2 of") as raised:
        from_file(tmp_path, f"{OTHER}\n{line}\n")
    assert LONG not in str(raised.value)


@pytest.mark.parametrize(
    "word",
    ["Ottoline", "team2", ";Xy7&k", "production-billing-team", f'"{LONG}"'],
)
def test_any_other_word_that_does_not_look_random_is_a_key_with_a_warning(tmp_path, caplog, word):
    assert from_file(tmp_path, f"{LONG}\n{word}\n") == (LONG, word)
    [warning] = caplog.messages
    assert "line 2 of" in warning and word not in warning.replace(str(tmp_path), "")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(SettingsError, match="not UTF-8"):
        from_file(tmp_path, ("clé" if encoding == "latin-1" else LONG).encode(encoding))


def test_an_endless_file_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="not a key file"):
        from_file(tmp_path, "a" * 2**21)


@pytest.mark.parametrize(
    ("value", "keys"),
    [
        ("first, second", ("first", "second")),
        ("sesame # billing, team", ("sesame",)),
        ("#retired\nfirst\nsecond\n", ("first", "second")),
        ("#3x", ("#3x",)),
        (f"{LONG} {OTHER}", (LONG, OTHER)),
    ],
)
def test_the_variable_and_the_flag(monkeypatch, value, keys):
    monkeypatch.setenv("CED_API_KEY", value)
    assert read_api_keys(None) == read_api_keys([value]) == keys
    assert read_api_keys(["flag"]) == ("flag",)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("CED_API_KEY", "my secret phrase", "several words"),
        ("CED_API_KEY", "cl\udce9", "not UTF-8"),
        ("CED_API_KEY", "", "empty"),
        ("CED_API_KEY_FILE", "", "empty"),
    ],
)
def test_a_variable_that_would_let_strangers_in_is_refused(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match=cause):
        read_api_keys(None)
