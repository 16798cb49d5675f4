"""Joins a controller with the APIs that are built on it."""

from starlette.types import ASGIApp

from roost.api.app import make_app
from roost.controller.controller import Controller
from roost.openwhisk.mount import WhiskMount
from roost.openwhisk.whisk import Whisk


async def start_controller(controller: Controller, token: str) -> ASGIApp:
    """Start the controller with OpenWhisk's parts, and return the app that serves both APIs."""
    facade = controller.facade
    whisk = Whisk(facade, controller.entities)
    await controller.start(whisk)
    return make_app(facade, token, WhiskMount(facade, whisk, token))
