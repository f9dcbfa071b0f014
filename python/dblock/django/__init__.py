"""The lock for Django. Add `"dblock.django"` to `INSTALLED_APPS`."""
