<?php
if (isset($_GET['hold'])) {
    touch("../held/{$_GET['name']}");
    while (!file_exists('../release')) usleep(50000);
}
echo $_GET['name'], ' ', getmypid();
