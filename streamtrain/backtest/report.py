"""A backtest as one HTML page, with no script and nothing to fetch."""

import jinja2

from streamtrain.backtest.charts import draw_charts
from streamtrain.backtest.overview import notes, overview
from streamtrain.backtest.results import BacktestResult


def render_report(result: BacktestResult) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamtrain.backtest", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template("report.html").render(
        result=result, table=overview(result), notes=notes(result), charts=draw_charts(result)
    )
