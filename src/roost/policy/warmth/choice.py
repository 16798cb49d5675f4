"""The warmth policies by name, and their settings. Importing this loads no NumPy."""

from dataclasses import dataclass, fields

from roost.model.errors import InvalidInput
from roost.policy.settings import parse_number, parse_settings, setting

MAX_FIXED_MIN = 365 * 1440
MAX_WORTH_MIN = 10_000
# A load costs CPU, so a chance that hovers near the threshold must not cause one every minute.
# Loading takes odds this many times better than 1 to N, and unloading this many times worse.
HYSTERESIS = 1.7


@dataclass(frozen=True)
class Fixed:
    minutes: int

    @property
    def name(self) -> str:
        return f"fixed:{self.minutes}"


@dataclass(frozen=True)
class Hybrid:
    """The policy of Shahrad et al., "Serverless in the Wild" (USENIX ATC 2020)."""

    range_min: int = setting(240, 1, 1440)
    bin_min: int = setting(1, 1, 1440)
    head_percent: float = setting(5, 0, 100)
    tail_percent: float = setting(99, 0, 100)
    margin_percent: float = setting(10, 0, 100)
    min_cv: float = setting(2, 0, 100)
    # The paper gives no figure for the next two. One sample alone would pass the test of CV.
    min_samples: int = setting(10, 1, 100_000)
    out_of_bounds_percent: float = setting(50, 0, 100)
    arima: int = setting(1, 0, 1)
    arima_margin_percent: float = setting(15, 0, 100)
    arima_min_samples: int = setting(3, 1, 100_000)
    arima_history: int = setting(64, 1, 1000)
    arima_max_order: int = setting(2, 0, 2)

    def __post_init__(self) -> None:
        for lower, upper in (("bin_min", "range_min"), ("head_percent", "tail_percent")):
            if getattr(self, lower) > getattr(self, upper):
                raise InvalidInput(
                    f"hybrid's {lower} ({getattr(self, lower):g}) must not exceed "
                    f"its {upper} ({getattr(self, upper):g})"
                )

    @property
    def name(self) -> str:
        changed = [
            f"{each.name}={getattr(self, each.name):g}"
            for each in fields(self)
            if getattr(self, each.name) != each.default
        ]
        return f"hybrid:{','.join(changed)}".rstrip(":")


@dataclass(frozen=True)
class Forecast:
    # How many idle minutes avoiding one cold start is worth. None leaves it to a budget.
    worth_min: float | None = None

    @property
    def name(self) -> str:
        return "forecast" if self.worth_min is None else f"forecast:{self.worth_min:g}"


Choice = Fixed | Hybrid | Forecast


def parse_warmth(text: str) -> Choice:
    """Read `fixed:MINUTES`, `hybrid[:KEY=NUMBER,…]` or `forecast[:N]`."""
    name, colon, rest = (part.strip() for part in text.lower().partition(":"))
    if name == "fixed":
        return Fixed(
            int(parse_number("MINUTES in fixed:MINUTES", rest, 0, MAX_FIXED_MIN, whole=True))
        )
    if name == "forecast":
        return Forecast(parse_number("N in forecast:N", rest, 1, MAX_WORTH_MIN) if colon else None)
    if name == "hybrid":
        return parse_settings(name, Hybrid, rest)
    raise InvalidInput(
        f"no warmth policy {name!r:.60}; choose from fixed:MINUTES, hybrid, forecast and forecast:N"
    )
