"""Converting language names and tags, such as "German" or "de-AT", to Whisper's language codes."""

from collections.abc import Collection

from ced.errors import SettingsError

_NAMES = """
af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian bg:bulgarian
bn:bengali bo:tibetan br:breton bs:bosnian ca:catalan cs:czech cy:welsh da:danish de:german el:greek
en:english es:spanish et:estonian eu:basque fa:persian fi:finnish fo:faroese fr:french gl:galician
gu:gujarati ha:hausa haw:hawaiian he:hebrew hi:hindi hr:croatian ht:haitian hu:hungarian hy:armenian
id:indonesian is:icelandic it:italian ja:japanese jw:javanese ka:georgian kk:kazakh km:khmer kn:kannada
ko:korean la:latin lb:luxembourgish ln:lingala lo:lao lt:lithuanian lv:latvian mg:malagasy mi:maori
mk:macedonian ml:malayalam mn:mongolian mr:marathi ms:malay mt:maltese my:burmese ne:nepali nl:dutch
nn:nynorsk no:norwegian oc:occitan pa:punjabi pl:polish ps:pashto pt:portuguese ro:romanian ru:russian
sa:sanskrit sd:sindhi si:sinhala sk:slovak sl:slovenian sn:shona so:somali sq:albanian sr:serbian
su:sundanese sv:swedish sw:swahili ta:tamil te:telugu tg:tajik th:thai tk:turkmen tl:tagalog tr:turkish
tt:tatar uk:ukrainian ur:urdu uz:uzbek vi:vietnamese yi:yiddish yo:yoruba yue:cantonese zh:chinese
zh:mandarin zh:cmn no:nb jw:jv he:iw tl:fil tl:filipino ca:valencian es:castilian lb:letzeburgesch
my:myanmar nl:flemish pa:panjabi ps:pushto ro:moldavian ro:moldovan si:sinhalese
"""
_CODES = {name: code for code, name in (entry.split(":") for entry in _NAMES.split())}
_CODES["haitian creole"] = "ht"
WHISPER_CODES = frozenset(_CODES.values())
_SCRIPTS = dict.fromkeys(("hans", "cn", "sg", "my"), "Hans")  # by a subtag of "zh"
_SCRIPTS |= dict.fromkeys(("hant", "tw", "hk", "mo"), "Hant")


def language_code(language: str | None) -> str | None:
    """Returns "en" for "en", "en-US", "en_GB", "English" or "<|en|>". An empty name or "auto" gives None."""
    tag = (language or "").strip().removeprefix("<|").removesuffix("|>")
    name = tag.lower().replace("_", "-").partition("-")[0]
    return None if name in ("", "auto") else _CODES.get(name, name)


def resolve_language(language: str | None, known: Collection[str]) -> str | None:
    """Returns one of the `known` codes, or several joined by commas for detection to choose from.

    None means that detection may choose any language.
    """
    codes = [_resolve_one(name, known) for name in _names(language) or [""]]
    return None if None in codes else ",".join(dict.fromkeys(map(str, codes)))


def chinese_script(language: str | None) -> str | None:
    """Returns "Hans" or "Hant" if one of the languages has a tag that says so, such as zh-CN or zh-Hant."""
    tags = (name.lower().replace("_", "-") for name in _names(language) if language_code(name) == "zh")
    return next((_SCRIPTS[part] for tag in tags for part in tag.split("-") if part in _SCRIPTS), None)


def _names(language: str | None) -> list[str]:
    return [name.strip() for name in (language or "").split(",") if name.strip()]


def _resolve_one(language: str, known: Collection[str]) -> str | None:
    code = language_code(language)
    if code is None:
        return next(iter(known)) if len(known) == 1 else None
    if code in known:
        return code
    if len(known) == 1:
        raise SettingsError(f"this model knows only '{next(iter(known))}', not language {language!r}")
    raise SettingsError(f"unknown language {language!r}: give a Whisper language code, such as en, de or zh")


def language_name(code: str) -> str:
    """Returns the English name in lower case, or the code itself if it is unknown."""
    return next((name for name, known in _CODES.items() if known == code), code)
