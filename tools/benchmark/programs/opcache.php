<?php
echo opcache_get_status(false) ? "on" : "off";
