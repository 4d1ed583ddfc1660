"""The DIMSE status codes that the node gives or acts on (PS3.4 B.2.3, PS3.7 C.5)."""

SUCCESS = 0x0000
PROCESSING_FAILURE = 0x0110
DUPLICATE_INSTANCE = 0x0111
RESOURCE_LIMITATION = 0x0213
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000

_ALL_OUT_OF_RESOURCES = range(0xA700, 0xA800)  # the peer chooses the last two digits

# After one of these, the same object may be taken another time.
TRANSIENT_FAILURES = {
    PROCESSING_FAILURE,
    RESOURCE_LIMITATION,
    *_ALL_OUT_OF_RESOURCES,
}
