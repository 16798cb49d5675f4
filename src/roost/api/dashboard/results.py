"""What a call's result is, where its JSON alone would not say or would mislead."""

import re

from roost.model.text import size
from roost.records.calls import NOT_KEPT, StoredCall

# The envelope, the protocol, perhaps a frame, and then an opcode that stands for bytes.
_PICKLED_BYTES = re.compile(rb"RST\x01\x80\x05(\x95.{8})?[BC\x8e\x96]", re.DOTALL)
# The opcode of a float, and the exponent of NaN and infinity.
_PICKLED_NON_FINITE = re.compile(rb"G[\x7f\xff][\xf0\xf8]\0{6}")
_FORMS = {
    "json": "JSON",
    "bytes": "bytes",
    "pickle": "a pickle, which `roost.Call.from_id(ID).result()` loads",
}


def result_note(call: StoredCall) -> str | None:
    record, value = call.record, call.value
    if record.status != "succeeded":
        return None
    if record.http:
        return "a web app's response goes to its client, and is not kept"
    if not record.keep_payloads:
        return "its function has keep_payloads=False, so the result is not kept"
    if record.is_intermediate or value is None:
        return NOT_KEPT
    if record.is_streamed:
        return "its items went to its reader, and are not kept; this is what it returned at the end"
    form, amount = _FORMS.get(value.encoding, value.encoding), size(value.size_bytes)
    if value.blob:
        return f"it takes {amount}, which is too large to show. The download is {form}"
    if value.encoding == "bytes" or (call.view and _PICKLED_BYTES.match(value.data)):
        return "it is bytes, shown here in base64"
    if value.encoding == "pickle" and not call.view:
        return f"it takes {amount}, and has no short form in JSON. The download is {form}"
    if call.view and b"null" in call.view and _PICKLED_NON_FINITE.search(value.data):
        return "it holds NaN or infinity, which JSON shows as null"
    if value.encoding == "json" and value.data == b"null":
        return "it returned None, or NaN or infinity, which JSON also gives as null"
    return None
