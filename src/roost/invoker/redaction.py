"""Keeps a function's secrets out of its logs and errors."""

from collections.abc import Mapping

from roost.model.calls import Failure

# Shorter values turn up by chance, and hiding them would give them away.
MIN_HIDDEN_CHARS = 4


class Redactor:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        forms = {
            form: f"[secret {name}]"
            for name, value in secrets.items()
            # As printed, and as `repr` shows it in an exception's message.
            for form in (value, repr(value)[1:-1])
            if len(value) >= MIN_HIDDEN_CHARS
        }
        self._forms = sorted(forms.items(), key=lambda each: -len(each[0]))

    def text(self, text: str) -> str:
        for form, mask in self._forms:
            text = text.replace(form, mask)
        return text

    def failure(self, failure: Failure) -> Failure:
        traceback = failure.traceback and self.text(failure.traceback)
        return failure._replace(message=self.text(failure.message), traceback=traceback)

    def is_in(self, data: bytes) -> bool:
        return any(form.encode() in data for form, _ in self._forms)
