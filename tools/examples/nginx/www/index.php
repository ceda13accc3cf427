<?php
header('Content-Type: text/plain');
printf("Hello, %s, from worker %d\n", $_GET['name'] ?? 'world', getmypid());
