"""The power in use, from a card up to a site.

draw.py      what one node counts for, from its bookings and its meters
feeds.py     what each PDU would carry after losing one other
ledger.py    each domain's use against its limit
constraints.py  those limits as a matrix, for sharing out what is left
"""
