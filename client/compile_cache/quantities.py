"""Ages and sizes as people type them."""

import re

MAX_AGE_SECONDS = 1e11
MAX_SIZE_BYTES = 1 << 50

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_MAX_LENGTH = 100
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w wk wks week weeks", 7 * 86400),
        ("mo month months", 30 * 86400),
        ("y yr yrs year years", 365 * 86400),
    ]
    for name in names.split()
}


def parse_age(text: str) -> float:
    """Seconds, from `7d`, `7 days`, `1.5h` or `1h 30m`."""
    _refuse_long(text)
    rest = text.strip()
    if re.search(r"[\d\s]M$", rest) or re.fullmatch(rf"{_NUMBER}\s*m", rest):
        raise ValueError(f"{text!r} could be minutes or months; write 'min' or 'mo'")
    if re.fullmatch(_NUMBER, rest):
        raise ValueError(f"{text!r} needs a unit, as in {rest}d or {rest}h")
    terms = []
    while term := re.match(rf"{_NUMBER}\s*([a-z]+)[\s,]*", rest, re.IGNORECASE):
        terms.append((float(term[1]), term[2].lower()))
        rest = rest[term.end() :]
    if rest or not terms or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError(f"{text!r} is not an age such as 7d, 36h or '90 minutes'")
    seconds = sum(number * _SECONDS[unit] for number, unit in terms)
    if seconds > MAX_AGE_SECONDS:
        raise ValueError(f"{text!r} is too long an age")
    return seconds


def parse_seconds(text: str) -> float:
    """An age, where a bare number means seconds."""
    return parse_age(f"{text}s" if re.fullmatch(_NUMBER, text.strip()) else text)


def parse_size(text: str) -> int:
    """Bytes, from `10GB` (powers of 1,000), `1.5 GiB` (of 1,024) or a bare number."""
    _refuse_long(text)
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(i)?)?(?:b|bytes?)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500MB or '1.5 GiB'")
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    count: int = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if count > MAX_SIZE_BYTES:
        raise ValueError(f"{text!r} is too large a size")
    return count


def _refuse_long(text: str) -> None:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a quantity may have at most {_MAX_LENGTH} characters")
