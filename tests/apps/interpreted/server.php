<?php
// Usage: php server.php KEY CERTIFICATE PORT
[, $key, $certificate, $port] = $argv;
$context = stream_context_create(["ssl" => ["local_pk" => $key, "local_cert" => $certificate]]);
$flags = STREAM_SERVER_BIND | STREAM_SERVER_LISTEN;
$server = stream_socket_server("tls://127.0.0.1:$port", $code, $error, $flags, $context);
echo "listening\n";
while ($client = stream_socket_accept($server, -1)) {
    fread($client, 1024);
    fwrite($client, "HTTP/1.0 200 OK\r\n\r\nserved");
    fclose($client);
}
