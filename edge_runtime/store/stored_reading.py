"""Everything stored for one channel at one time, and its comparison with a new manual reading."""

from typing import NamedTuple

from edge_runtime.readings import Amendment, Remark, State


class StoredReading(NamedTuple):
    """The value, origin, remark and amendments of one channel at one time."""

    value: float | None  # the current raw value
    origin: str
    remark: Remark | None
    amendments: list[Amendment]  # the oldest first

    @property
    def is_withdrawn(self) -> bool:
        """Whether the latest amendment is a withdrawal."""
        return bool(self.amendments) and self.amendments[-1].new is None

    @property
    def state(self) -> State:
        """The remark's state, or an empty string if it no longer applies.

        A state entered without a value is cancelled by any amendment. One entered with a value is cancelled only by
        a withdrawal, except "overflowing", which a corrected value contradicts.
        """
        is_overflowing = self.remark is not None and self.remark.state == "overflowing"
        replaced = self.is_withdrawn or (
            self.amendments and (is_overflowing or self.amendments[0].old is None)
        )
        return self.remark.state if self.remark and not replaced else ""

    @property
    def previous_values(self) -> list[float]:
        """The values that were corrected or withdrawn."""
        return [amendment.old for amendment in self.amendments if amendment.old is not None]

    def is_repeated_by(self, value: float | None, state: State) -> bool:
        """Return whether a new entry of `value` and `state` duplicates this reading.

        A value that was since amended also counts, so that an old sheet or a delayed upload does not undo a
        correction.
        """
        if value is None:
            return self.remark is not None and self.remark.state == state
        return value == self.value or value in self.previous_values

    def describe_amendment(self, value: float | None) -> str:
        """Describe how the duplicate `value` was corrected or withdrawn, or return an empty string if it is still
        current.
        """
        is_current = bool(self.state) if value is None else value == self.value
        return (
            ""
            if is_current
            else "it was withdrawn since"
            if self.is_withdrawn
            else f"it was corrected to {self} since"
        )

    def describe_conflict(self, value: float | None) -> str:
        """Return why the non-duplicate `value` cannot be stored at this time, or an empty string if it can."""
        if self.is_withdrawn:
            return (
                "a reading for this time was withdrawn: give the state another time" if value is None else ""
            )
        if self.value is not None or self.state:
            return f"another value, {self}, is already stored for this time: correct that one if it is wrong"
        return ""

    def __str__(self) -> str:
        return self.state or "withdrawn" if self.value is None else f"{self.value:.12g}"
