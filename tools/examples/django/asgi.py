"""In a project that `django-admin startproject` made, the settings have a file of their own."""
from django.conf import settings
from django.core.asgi import get_asgi_application

settings.configure(ROOT_URLCONF="urls", ALLOWED_HOSTS=["localhost"])
application = get_asgi_application()
