"""The pages, each as one document: it needs no second request, and so no cookie for the token."""

import base64
import hashlib
import html
import re
from pathlib import Path

from starlette.responses import HTMLResponse

_FOLDER = Path(__file__).parent / "static"
_SCRIPTS = ("dom", "api", "cameras", "pictures", "drawing", "readings", "settings", "rows", "map", "recordings", "main")


def page() -> HTMLResponse:
    return _document(_read("page.html"), "\n".join(_read(f"{name}.js") for name in _SCRIPTS))


def refusal_page(status: int, cause: str, remedy: str) -> HTMLResponse:
    """Backticks in `remedy` mark a command."""
    remedy = re.sub("`(.+?)`", r"<code>\1</code>", html.escape(remedy))
    head = _read("page.html").partition("<body>")[0]
    body = f'<p class="logo">fruit<span>jet</span></p><h1>{html.escape(cause)}</h1><p>{remedy}</p>'
    return _document(f'{head}<body class="refusal">{body}</body></html>', "", status)


def _document(markup: str, script: str, status: int = 200) -> HTMLResponse:
    style = _read("page.css")
    markup = markup.replace("<style></style>", f"<style>{style}</style>")
    markup = markup.replace("<script></script>", f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; connect-src 'self'; "
        "img-src blob: data:; media-src 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(markup, status, {"Content-Security-Policy": policy})


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
