import os

from django.http import HttpRequest, HttpResponse
from django.urls import path


def greet(request: HttpRequest) -> HttpResponse:
    name = request.GET.get("name", "world")
    return HttpResponse(f"Hello, {name}, from worker {os.getpid()}\n", content_type="text/plain")


urlpatterns = [path("", greet)]
