<?php
// For opcache.preload. PHP does not start if this file is broken.
function helper(): void
{
}
