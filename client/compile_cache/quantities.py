"""Parses ages and sizes as people type them."""

import re
from collections.abc import Callable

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
_BYTES = {"": 1} | {
    name: base**power
    for base, prefixes in [
        (1000, "k kilo, m mega, g giga, t tera, p peta"),
        (1024, "ki kibi, mi mebi, gi gibi, ti tebi, pi pebi"),
    ]
    for power, names in enumerate(prefixes.split(","), start=1)
    for name in names.split()
}
# No cache is of use below this size, and few limits in MB or GB are above it.
_LEAST_PLAIN_LIMIT = 100_000


def parse_age(text: str) -> float:
    """Returns the seconds in an age such as `7d`, `7 days`, `1.5h` or `1h 30m`."""
    _refuse_long(text)
    rest = re.sub(r"(?i)\s+ago$|(?<=\s)and\s+(?=\d)", "", text.strip())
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


def parse_span(text: str) -> float:
    """Parses an age that deletes nothing if misread, so `15m` may be taken as minutes."""
    _refuse_long(text)
    minutes = re.fullmatch(rf"{_NUMBER}\s*m(\s+ago)?", text.strip())
    return parse_age(f"{minutes[1]}min" if minutes else text)


def parse_seconds(text: str) -> float:
    """Parses a span of time, where a bare number means seconds."""
    _refuse_long(text)
    return parse_span(f"{text}s" if re.fullmatch(_NUMBER, text.strip()) else text)


def parse_size(text: str) -> int:
    """Returns the bytes in `10GB` (powers of 1,000), `1.5 GiB` (of 1,024) or a bare number."""
    _refuse_long(text)
    clean = text.strip().lower().replace("_", "")
    if "," in clean:
        # A comma is allowed only if it cannot be a decimal one: 1,500 MB is 1.5 MB in many places.
        if not re.match(r"\d{1,3}(,\d{3})+(,\d{3}|\.\d+)[^\d,]*$", clean):
            raise ValueError(f"the comma in {text!r} is ambiguous; write 1500MB or 1.5GB")
        clean = clean.replace(",", "")
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*?)(?:b|bytes?)?", clean)
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size such as 500MB or '1.5 GiB'")
    count: int = round(float(match[1]) * _BYTES[match[2]])
    if count > MAX_SIZE_BYTES:
        raise ValueError(f"{text!r} is too large a size")
    return count


def _refuse_long(text: str) -> None:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a quantity may have at most {_MAX_LENGTH} characters")


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    # Some tools read 0 as "no limit" and others as "keep nothing".
    def checked(text: str) -> float:
        if (value := parse(text)) <= 0:
            raise ValueError(f"{text!r} must be more than zero; leave it out for no limit")
        return value

    return checked


def parse_size_limit(text: str) -> int:
    """Parses a size above which entries are evicted, where a forgotten unit would empty a cache."""
    size = int(positive(parse_size)(text))
    if size < _LEAST_PLAIN_LIMIT and not re.search(r"(?i)[a-df-z]", text):
        number = text.strip()
        raise ValueError(
            f"{number} has no unit, and a limit of so few bytes would empty the cache; "
            f"write {number}MB or {number}GB, or {number}B if you mean it"
        )
    return size
