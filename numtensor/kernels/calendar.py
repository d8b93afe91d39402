"""The parts of times in the Gregorian calendar, from microseconds since 1970."""

from typing import Any

from numpy import int64, uint32, uint64

from numtensor.kernels.codes import DATE_PARTS, LARGEST_PART
from numtensor.kernels.compiling import Doubles, Inputs, Kernel, scalar
from numtensor.kernels.intrinsics import staging

_WEEK, _HOUR, _TIMESTAMP = map(DATE_PARTS.index, ("week", "hour", "timestamp"))
_DAY = 86_400 * 10**6
_ERA_DAYS = 146_097  # In 400 years, after which dates and weekdays repeat.
_EARLIER_ERAS = 800  # Counting from so far back keeps every day positive.
_DAYS_TO_1970 = 719_468 + _EARLIER_ERAS * _ERA_DAYS  # From a 1 March, so that a leap day ends its year.


@scalar
def _over(number: Any, divisor: int) -> Any:
    """Without a sign, dividing by a constant is one multiplication."""
    return int64(uint32(number) // uint32(divisor))


@scalar
def _date(days: Any) -> tuple[Any, Any, Any, Any]:
    """The year, the month, the day, and the day of the year."""
    quarter_days = 4 * (days + _DAYS_TO_1970) + 3
    century = _over(quarter_days, _ERA_DAYS)
    quarter_days = (quarter_days - century * _ERA_DAYS) | 3
    year = _over(quarter_days, 1461)
    since_march = (quarter_days - 1461 * year) >> 2
    month = _over(5 * since_march + 2, 153)  # Any five months from March on have 153 days.
    day, is_early = since_march - _over(153 * month + 2, 5) + 1, month >= 10
    is_leap = ((year if year else century) & 3) == 0
    day_of_year = since_march - 305 if is_early else since_march + 60 + is_leap
    return 100 * century + year - 400 * _EARLIER_ERAS + is_early, month + 3 - 12 * is_early, day, day_of_year


@Kernel
def write_parts(local: Inputs, utc: Inputs, parts: Inputs, waves: Inputs, out: Doubles) -> None:
    """`out` has a row of `parts` for each time. For `~part`, the value is looked up in that place's row of `waves`."""
    found, has_date, has_week = staging(local), False, False
    for part in parts:
        has_date |= max(part, ~part) < _HOUR
        has_week |= part == _WEEK
    for row in range(len(local)):
        days = local[row] // _DAY
        second = int64(uint64(local[row] - days * _DAY) // uint64(10**6))
        hour, minute = _over(second, 3600), _over(second, 60)
        weekday = int64(uint32(days + _DAYS_TO_1970 + 2) % uint32(7))
        year, month, day, day_of_year = _date(days) if has_date else (0, 0, 0, 0)
        week = _over(_date(days + 3 - weekday)[3] + 6, 7) if has_week else 0  # A week belongs to its Thursday's year.
        found[0], found[1], found[2], found[3], found[4] = year, _over(month + 2, 3), month, week, day
        found[5], found[6], found[7] = day_of_year, weekday, hour
        found[8], found[9] = minute - 60 * hour, second - 60 * minute
        for place in range(len(parts)):
            part, cell = parts[place], uint64(row * len(parts) + place)
            if part == _TIMESTAMP:
                out[cell] = utc[row] / 1e6
            else:
                out[cell] = found[part] if part >= 0 else waves[(LARGEST_PART + 1) * place + found[~part]]
