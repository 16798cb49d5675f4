"""An app that imports nothing but Roost."""

import roost


@roost.function
def echo(message: str = "") -> dict[str, str]:
    return {"message": message}


# Each of these has no worker until it is called, which gives a start to measure.
for number in range(100):
    roost.function(name=f"unused_{number}")(lambda: None)
