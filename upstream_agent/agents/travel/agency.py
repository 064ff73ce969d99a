"""The space travel agency: its tools, its exits, and the ledger that keeps them honest."""

import datetime
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from upstream_agent.calls import ToolError
from upstream_agent.conversations import RequestKey

MAX_RESERVATIONS = 50

DestinationName = Literal["Moon", "Mars", "Europa"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]

PRICES: dict[DestinationName, int] = {"Moon": 125_000, "Mars": 890_000, "Europa": 2_400_000}
_DAYS_BETWEEN_LAUNCHES = {"Moon": 7, "Mars": 30, "Europa": 90}


class Arguments(BaseModel, extra="forbid"):
    """What the model's code passes in. Itself, it stands for no arguments."""


class Destination(BaseModel):
    name: DestinationName
    price: int


class Destinations(BaseModel):
    destinations: list[Destination]


class AvailabilityQuery(Arguments):
    destination: DestinationName
    after: datetime.date | None = Field(None, lt=datetime.date(3000, 1, 1))


class Availability(BaseModel):
    destination: DestinationName
    dates: list[datetime.date]


class Trip(Arguments):
    destination: DestinationName
    date: datetime.date
    traveller: Name


class Reservation(BaseModel):
    reservation_id: str
    total: int


class PaymentOrder(Arguments):
    reservation_id: Name


class Payment(BaseModel):
    confirmation_id: str
    amount: int


class Booked(Arguments):
    """The trip is paid for. Every field must match the payment."""

    confirmation_id: Name
    destination: DestinationName
    date: datetime.date
    traveller: Name
    amount: int


class Cancelled(Arguments):
    """The user does not want to book."""

    reason: str = Field(min_length=1, max_length=500)


class Listen(Arguments):
    """Hand the turn back to the user."""


EXITS: dict[str, type[Arguments]] = {"booked": Booked, "cancelled": Cancelled, "listen": Listen}


@dataclass
class Booking:
    trip: Trip
    reservation: Reservation
    payment: Payment | None = None

    def __str__(self) -> str:
        payment = f"paid, {self.payment.confirmation_id}" if self.payment else "not paid"
        return (
            f"{self.reservation.reservation_id}: {self.trip.destination} on {self.trip.date} for "
            f"{self.trip.traveller!r}, ${self.reservation.total}, {payment}"
        )


@dataclass
class Ledger:
    """One conversation's bookings: the only proof of a reservation or a payment."""

    bookings: dict[str, Booking] = field(default_factory=dict)
    paid_in_turn: dict[RequestKey, Booking] = field(default_factory=dict)


@dataclass(frozen=True)
class Agency:
    """The tools for one user turn, which pays for at most one trip however often it is run."""

    ledger: Ledger
    turn: RequestKey

    def list_destinations(self, _: Arguments) -> Destinations:
        """Where we fly, with the price of a seat in dollars."""
        offers = [Destination(name=name, price=price) for name, price in PRICES.items()]
        return Destinations(destinations=offers)

    def check_availability(self, query: AvailabilityQuery) -> Availability:
        """The next launch dates, after today or after the given date."""
        start = max(query.after or datetime.date.min, datetime.date.today()).toordinal()
        step = _DAYS_BETWEEN_LAUNCHES[query.destination]
        dates = [datetime.date.fromordinal((start // step + n) * step) for n in (1, 2, 3)]
        return Availability(destination=query.destination, dates=dates)

    def book(self, trip: Trip) -> Reservation:
        """Reserve a seat. This charges nothing."""
        for booking in self.ledger.bookings.values():
            if _seat(booking.trip) == _seat(trip):
                return booking.reservation
        self._refuse_if_paid()
        if trip.date <= datetime.date.today():
            raise ToolError(f"date: {trip.date} is not in the future.")
        if trip.date.toordinal() % _DAYS_BETWEEN_LAUNCHES[trip.destination]:
            raise ToolError(f"date: no launch on {trip.date}. See check_availability.")
        if len(self.ledger.bookings) >= MAX_RESERVATIONS:
            raise ToolError(f"A conversation holds at most {MAX_RESERVATIONS} reservations.")
        reservation = Reservation(reservation_id=_code("RSV"), total=PRICES[trip.destination])
        self.ledger.bookings[reservation.reservation_id] = Booking(trip, reservation)
        return reservation

    def pay(self, order: PaymentOrder) -> Payment:
        """Charge the user for a reservation. One user message pays for one trip at most."""
        booking = self.ledger.bookings.get(order.reservation_id)
        if booking is None:
            raise ToolError("reservation_id: there is no such reservation. Call book first.")
        if booking.payment is None:
            self._refuse_if_paid()
            booking.payment = Payment(confirmation_id=_code("SP"), amount=booking.reservation.total)
            self.ledger.paid_in_turn[self.turn] = booking
        return booking.payment

    def check_exit(self, outcome: Arguments) -> None:
        """An exit may neither invent a payment nor hide one."""
        if isinstance(outcome, Cancelled):
            self._refuse_if_paid()
        if isinstance(outcome, Booked):
            claim = Payment(confirmation_id=outcome.confirmation_id, amount=outcome.amount)
            bookings = self.ledger.bookings.values()
            if not any(b.payment == claim and _seat(b.trip) == _seat(outcome) for b in bookings):
                record = "; ".join(map(str, bookings)) or "nothing"
                raise ToolError(f"No payment matches these fields. On record: {record}.")

    def _refuse_if_paid(self) -> None:
        if paid := self.ledger.paid_in_turn.get(self.turn):
            raise ToolError(f"This request has already paid for a trip. Report it: {paid}.")


TOOLS = (Agency.list_destinations, Agency.check_availability, Agency.book, Agency.pay)


def _seat(trip: Trip | Booked) -> tuple[str, datetime.date, str]:
    return trip.destination, trip.date, trip.traveller.casefold()


def _code(prefix: str) -> str:
    return f"{prefix}-{token_hex(4).upper()}"
