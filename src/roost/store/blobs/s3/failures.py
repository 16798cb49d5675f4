"""Puts obstore's errors into a few words. Their own text has many lines, and may quote keys."""

import re

from roost.store.blobs.outages import BlobOutage

_MEANINGS = {
    "NoSuchBucket": "there is no such bucket",
    "InvalidAccessKeyId": "it does not know AWS_ACCESS_KEY_ID",
    "SignatureDoesNotMatch": "AWS_SECRET_ACCESS_KEY is wrong",
    "ExpiredToken": "AWS_SESSION_TOKEN has expired",
    "InvalidToken": "AWS_SESSION_TOKEN is wrong",
    "AccessDenied": "these keys are denied access",
    "AuthorizationHeaderMalformed": "AWS_REGION may be wrong",
    "RequestTimeTooSkewed": "this machine's clock is wrong",
}
# In order: the first that occurs in the text names the cause.
_SIGNS = {
    "redirect": "the bucket is in another region than AWS_REGION",
    "InvalidCertificate": "its certificate is not trusted; AWS_CA_BUNDLE names one to vouch for it",
    "InvalidMessage": "it does not speak TLS, so its endpoint may need http://",
    "dns error": "it is unreachable: its name is not found",
    "TimedOut": "it does not answer in time",
    "kind: Timeout": "it does not answer in time",
}


class S3Failure(BlobOutage):
    """A request to S3 has failed. The message holds no key and no address."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"S3, which keeps the blobs, is failing: {cause}")
        self.cause = cause


def is_missing_object(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error)


def cause_of(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return _SIGNS["TimedOut"]
    text = str(error)
    if code := re.search(r"<Code>(\w{1,64})</Code>", text):
        return f"{_MEANINGS.get(code[1], 'it refuses the request')} ({code[1]})"
    if status := re.search(r"status code: (\d{3}[A-Za-z ]{0,40})", text):
        return f"it answers {status[1].strip()}"
    for sign, cause in _SIGNS.items():
        if sign in text:
            return cause
    if system := re.search(r'message: "([A-Za-z ]{1,60})"', text):
        return f"it is unreachable: {system[1].lower()}"
    if "HTTP error" in text:
        return "the connection broke off"
    return f"its answer is not one of S3's ({type(error).__name__})"
