"""Power, from a card up to a site.

pricing.py   what a shard would add: derived, declared or capped
draw.py      what one node counts for, from its bookings and its meters
feeds.py     what each PDU would carry after losing one other
ledger.py    each domain's use against its limit
shedding.py  what to cap or evict when a domain is over
"""
