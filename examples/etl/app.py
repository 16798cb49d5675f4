"""A nightly ETL: sum up each till's sales report with pandas, and load it into a database."""

from pathlib import Path

from sales import database, reports, samples

import roost

# Outside the app, since a deploy sends all of the app's folder.
DEFAULT_FOLDER = str(Path.home() / "roost-etl")


# Only the functions that name a secret get it, as an environment variable.
@roost.function(secrets=["DB_PASSWORD"], timeout_s=120)
def load(path: Path) -> reports.Summary:
    """Load one report. It writes its own row, so `roost retry` is enough to fill a gap."""
    summary = reports.summarise(path)
    database.save(path.parent, summary)
    return summary


@roost.function(schedule="0 3 * * *", timezone="Europe/Berlin", secrets=["DB_PASSWORD"])
def nightly(folder: str = DEFAULT_FOLDER) -> dict[str, object]:
    """Load every report in the folder, and say which could not be."""
    paths = sorted(Path(folder).glob("*.csv"))
    if not paths:
        raise FileNotFoundError(f"{folder} has no reports")
    database.create_table(Path(folder))

    loaded, revenue_cents, errors = 0, 0, {}
    results = load.map(
        paths,
        ordered=False,  # A slow file holds up no other's result.
        max_concurrency=4,  # The database has only so many connections to spare.
        return_exceptions=True,  # A bad file does not stop the rest.
    )
    for result in results:
        if isinstance(result, Exception):
            errors[result.roost_input.name] = f"{type(result).__name__}: {result}"
        else:
            loaded += 1
            revenue_cents += result.revenue_cents
    return {"loaded": loaded, "revenue_cents": revenue_cents, "errors": errors}


@roost.function
def price(product: str) -> int:
    """A product's price in cents. It does not queue behind the job."""
    return reports.prices()[product]


def main(folder: str = DEFAULT_FOLDER, count: int = 5000) -> None:
    """Write sample reports, three of them bad."""
    samples.generate(Path(folder), count)
    print(f"Wrote {count:,} reports to {Path(folder).resolve()}")
