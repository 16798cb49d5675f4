"""Handles a stored time that lies in the future, because the clock has since been set back."""

# A jump of up to this is taken for a small correction, or the difference between two machines.
SMALL_CORRECTION_S = 300.0
# As in Debian's cron, a set time of day is not repeated for a correction of up to this.
TIME_OF_DAY_CORRECTION_S = 3 * 3600.0


def was_ahead(then: float, now: float) -> bool:
    """Whether the clock must have been far ahead when it showed `then`."""
    return then > now + SMALL_CORRECTION_S


def must_count_anew(expression: str, through: float, now: float) -> bool:
    """Whether a schedule that is dealt with up to `through` should count from `now` instead."""
    if not was_ahead(through, now):
        return False
    minute_and_hour = "".join(expression.split()[-5:-3])
    is_frequent = "*" in minute_and_hour or expression.strip().lower() == "@hourly"
    return is_frequent or through > now + TIME_OF_DAY_CORRECTION_S
