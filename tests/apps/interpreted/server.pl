# Usage: perl server.pl KEY CERTIFICATE PORT
use strict;
use IO::Socket::SSL;

my ($key, $certificate, $port) = @ARGV;
my $server = IO::Socket::SSL->new(
    LocalAddr => "127.0.0.1:$port", Listen => 5, ReuseAddr => 1,
    SSL_key_file => $key, SSL_cert_file => $certificate,
) or die "$! $SSL_ERROR";
print STDERR "listening\n";
while (my $client = $server->accept) {
    $client->sysread(my $request, 1024);
    print $client "HTTP/1.0 200 OK\r\n\r\nserved";
    $client->close;
}
