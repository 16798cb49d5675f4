"""An ordinary Django project in one file. It knows nothing of Roost."""

import asyncio
import hashlib
import hmac
import json

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.handlers.asgi import ASGIRequest
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, HttpResponseRedirect, JsonResponse, StreamingHttpResponse
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="made-up",
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
)


def echo(request, rest):
    return JsonResponse(
        {
            "method": request.method,
            "path": [rest, request.get_full_path()],
            "scheme": request.scheme,
            "client": request.META["REMOTE_ADDR"],
            "headers": sorted(request.headers.items()),
            "body": hashlib.sha256(request.body).hexdigest(),
        }
    )


def upload(request):
    file = request.FILES["file"]
    found = [file.name, request.POST["note"], hashlib.sha256(file.read()).hexdigest()]
    return JsonResponse(found, safe=False)


def signed(request):
    own = hmac.new(b"made-up", request.body, "sha256").hexdigest()
    return HttpResponse(status=204 if own == request.headers["x-signature"] else 403)


def moved(request):
    return HttpResponseRedirect(request.build_absolute_uri("/echo/here"), status=307)


def cookies(request):
    response = JsonResponse(request.COOKIES)
    response.set_cookie("one", "1", httponly=True)
    response.set_cookie("two", "a b", samesite="strict")
    return response


def download(request):
    chunks = (bytes([number]) * 2**20 for number in range(int(request.GET["mb"])))

    async def async_chunks():
        for chunk in chunks:
            yield chunk
            await asyncio.sleep(0)

    return StreamingHttpResponse(async_chunks() if isinstance(request, ASGIRequest) else chunks)


def broken(request):
    raise ValueError("on purpose")


urlpatterns = [
    path("echo/<path:rest>", echo),
    path("orders", lambda request: JsonResponse(json.loads(request.body))),
    *(path(view.__name__, view) for view in (upload, signed, moved, cookies, download, broken)),
]
asgi, wsgi = get_asgi_application(), get_wsgi_application()
