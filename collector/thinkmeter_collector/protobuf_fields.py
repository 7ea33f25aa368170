"""Count the fields of a protobuf message without parsing it. https://protobuf.dev/programming-guides/encoding/"""

from google.protobuf.message import DecodeError

from thinkmeter_collector.limits import MAX_PROTOBUF_FIELDS, TooLarge

_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED_64: 8, _FIXED_32: 4}


def check_field_count(message: bytes) -> None:
    """Raises TooLarge or DecodeError. Inner messages are stepped over."""
    place = 0
    for _ in range(MAX_PROTOBUF_FIELDS):
        tag, place = _varint(message, place)
        wire_type = tag & 7
        if wire_type == _LENGTH_DELIMITED:
            size, place = _varint(message, place)
            place += size
        elif wire_type == _VARINT:
            _, place = _varint(message, place)
        else:
            place += _FIXED_BYTES.get(wire_type, 0)
        if place >= len(message):
            return
    raise TooLarge(
        f"One part of the request holds more than {MAX_PROTOBUF_FIELDS:,} "
        "resources, scopes, spans, attributes, events or other fields"
    )


def _varint(message: bytes, place: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = shift = 0
    while place < len(message) and shift < 64:
        byte = message[place]
        place += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, place
        shift += 7
    raise DecodeError
