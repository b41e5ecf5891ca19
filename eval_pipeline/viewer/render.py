"""Fills the templates. Whatever goes into one is escaped for its language, so a trace's text stays text."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from markupsafe import Markup

from eval_pipeline.analysis.rules import percent
from eval_pipeline.lake.summary import MIN_COVERAGE
from eval_pipeline.plain_text import plural, printable
from eval_pipeline.viewer import transcript

# A word or a number with its punctuation, which Markdown leaves alone and GitHub makes no link or mention of.
_PLAIN_WORD = re.compile(
    r"""(?!.*(www\.|gh-\d))[("']?[+-]?[^\W_]+([.,'/^_-][^\W_]+)*%?[)"'.,:;?]*|[=\u2013·]""", re.IGNORECASE
)
_MAX_WORD = 60
_NOTHING = "\N{EN DASH}"


def render(template: str, **values: Any) -> str:
    return _environment(template.endswith(".md")).get_template(template).render(values)


def load_templates() -> None:
    """So that no first visit waits for one to be compiled."""
    for name in _environment(False).list_templates(["html"]):
        _environment(False).get_template(name)


def link(path: str, query: Mapping[str, Any] = {}, **more: Any) -> str:
    given = {name: value for name, value in {**query, **more}.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def markdown(text: str) -> str:
    """On one line, with each word that could mean something in Markdown, or to GitHub, set as code."""

    def escaped(word: str) -> str:
        if len(word) <= _MAX_WORD and _PLAIN_WORD.fullmatch(word):
            return word
        if (bare := word.rstrip(".,;:")) and bare != word:
            return escaped(bare) + word[len(bare) :]
        fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
        inner = word.replace("|", "\\|")  # a table is split into cells before code is read
        return f"{fence} {inner} {fence}" if "`" in word else f"{fence}{inner}{fence}"

    return " ".join(map(escaped, printable(text).split()))


def share(value: float, bar: float | None = None) -> str:
    """Nearly all is never shown as all, nor nearly none as none, nor a near miss of `bar` as the bar."""
    return percent(value, min(round(value), round(value) if bar is None else bar, key=lambda mark: abs(mark - value)))


def score(value: float, digits: int = 3) -> str:
    """With more digits where it would look like 0 or 1, and is not."""
    enough = (more for more in range(digits, 8) if round(value, more) not in (0, 1))
    return f"{value:z.{next(enough, digits)}f}"


def dollars(value: float) -> str:
    return f"${value:,.2f}" if value >= 0.1 or not value else f"${value:.{4 if value >= 0.001 else 6}f}"


def duration(ms: float) -> str:
    if ms < 999.5:
        return f"{ms:.0f} ms"
    if ms < 60_000:
        return f"{ms / 1000:.3g} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def pretty(value: Any) -> str:
    """JSON that is not short is indented. Its numbers and strings are left as they were written."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    try:
        return msgspec.json.format(text, indent=2 * (len(text) > 70)) if text.lstrip()[:1] in ("{", "[") else text
    except (ValueError, RecursionError):
        return text


def brief(value: Any, length: int = 200) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= length else f"{text[:length]}…"


def _moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def _or_nothing(format: Callable[..., str]) -> Callable[..., str]:
    return lambda value, *more: _NOTHING if value is None else format(value, *more)


_FORMATS: dict[str, Callable[..., str]] = {
    "number": "{:,}".format,
    "coverage": lambda value: share(value, MIN_COVERAGE),
    "points": lambda value: f"{100 * value:+z.1f}",
    "p": "{:.2g}".format,
    "words": lambda name: name.replace("_", " "),
    "moment": _moment,
    **{format.__name__: format for format in (share, score, dollars, duration, pretty, brief)},
}


def _in_html(value: Any) -> Any:
    return "" if value is None else printable(value) if type(value) is str and not value.isprintable() else value


def _in_markdown(value: Any) -> Any:
    return "" if value is None else value if isinstance(value, Markup) else markdown(str(value))


class _Environment(jinja2.Environment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Rows are dictionaries. Jinja would first fail to find an attribute, which is much of a long page's time."""
        is_key = type(obj) is dict and attribute in obj and not hasattr(dict, attribute)
        return obj[attribute] if is_key else super().getattr(obj, attribute)


@cache
def _environment(is_markdown: bool) -> jinja2.Environment:
    environment = _Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=not is_markdown,
        finalize=_in_markdown if is_markdown else _in_html,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling takes longer than filling in a report
    )
    environment.filters |= {name: _or_nothing(format) for name, format in _FORMATS.items()} | {"plural": plural}
    helpers = (link, transcript.steps, transcript.timeline, transcript.picture)
    environment.globals |= {helper.__name__: helper for helper in helpers} | {"MIN_COVERAGE": MIN_COVERAGE}
    return environment
