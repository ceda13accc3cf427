<?php
// As if it waited for a database.
usleep(5000);
echo "Hello, world!\n";
