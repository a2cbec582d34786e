"""A library that only a step imports."""

from dataclasses import dataclass


@dataclass
class Parcel:
    id: str


class Lost(LookupError, TimeoutError):
    refundable = True

    def __init__(self, id):
        super().__init__(f"{id} is lost")
        self.parcel = Parcel(id)

    def advice(self):
        return f"send {self.parcel.id} again"
