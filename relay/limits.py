"""Tenant limits: a stream holds a slot from before the upstream is called until its run ends."""

from math import ceil

from relay.config.settings import LimitSettings
from relay.errors import Failure
from relay.model import Identity
from relay.store.slots import LimitReached, Slot, Slots


class Limits:
    def __init__(self, settings: LimitSettings, slots: Slots) -> None:
        self._settings = settings
        self._slots = slots

    async def take(self, identity: Identity, spare: int = 0) -> Slot:
        """`spare` streams are about to end, and do not count against this one."""
        settings = self._settings
        slot = Slot(
            identity.tenant,
            repr((identity.idp, identity.tenant, identity.user)),
            settings.streams_per_tenant + spare if settings.streams_per_tenant else 0,
            settings.streams_per_user + spare if settings.streams_per_user else 0,
            settings.requests_per_minute or 0,
        )
        try:
            await self._slots.take(slot)
        except LimitReached as limit:
            raise Failure(
                "limit_reached",
                f"The limit {limit.setting} = {getattr(settings, limit.setting)} is reached.",
                fields=[(b"Retry-After", b"%d" % max(1, ceil(limit.retry_after)))],
            ) from None
        return slot
