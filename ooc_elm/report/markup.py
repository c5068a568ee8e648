"""Pieces of HTML. Arguments are plain text, and are escaped here, unless named `html`."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530; background: #f4f6f8;
       max-width: 1100px; margin: 0 auto; padding: 24px; overflow-wrap: anywhere; }
h1 { font-size: 26px; margin: 8px 0 20px; }
h2 { font-size: 18px; margin: 0 0 12px; }
section { background: white; border: 1px solid #dfe4ea; border-radius: 8px; padding: 20px;
          margin-bottom: 18px; }
figure { display: inline-block; vertical-align: top; box-sizing: border-box; width: 50%;
         margin: 12px 0 0; padding: 0 10px; }
@media (max-width: 800px) { figure { width: 100%; } }
img { width: 100%; }
figcaption, p { color: #566270; font-size: 13px; }
code { background: #f4f6f8; padding: 2px 4px; border-radius: 4px; }
.table { overflow: auto; max-height: 640px; }
.warning { color: #7a3500; background: #fff4e8; border-left: 4px solid #d9730d; font-size: 15px;
           padding: 8px 12px; }
td + td { white-space: nowrap; }
tr.marked td { background: #e6effa; font-weight: 600; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: 5px 10px; border-bottom: 1px solid #e8ebef;
         overflow-wrap: normal; }
th { color: #566270; font-size: 13px; font-weight: 600; position: sticky; top: 0;
     background: white; }
"""


def document(title: str, html: Iterable[str]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>\n{''.join(html)}</body></html>\n"
    )


def section(heading: str, html: Iterable[str]) -> str:
    """Nothing, if there is no content."""
    content = "".join(html)
    return content and f"<section><h2>{escape(heading)}</h2>{content}</section>\n"


def note(text: str, code: str = "") -> str:
    return f"<p>{escape(text)}{code and f' <code>{escape(code)}</code>'}</p>"


def warning(text: str) -> str:
    return f'<p class="warning">{escape(text)}</p>'


def figure(svg: bytes, caption: str) -> str:
    # As images, since the element ids of several inline drawings would collide.
    return (
        f'<figure><img alt="{escape(caption)}" src="data:image/svg+xml;base64,'
        f'{b64encode(svg).decode()}"><figcaption>{escape(caption)}</figcaption></figure>'
    )


def table(rows: Sequence[dict[str, Any]], columns: Sequence[str], marked: object = None) -> str:
    """Columns that no row has a value for are left out. The row that is `marked` stands out."""
    columns = [name for name in columns if any(row.get(name) is not None for row in rows)]
    lines = ["<tr>" + "".join(f"<th>{escape(name)}</th>" for name in columns)]
    for row in rows:
        cells = "".join(f"<td>{_cell(row.get(name))}</td>" for name in columns)
        lines.append(('<tr class="marked">' if row is marked else "<tr>") + cells)
    return f'<div class="table"><table>{"</tr>".join(lines)}</tr></table></div>'


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else escape(str(value))
