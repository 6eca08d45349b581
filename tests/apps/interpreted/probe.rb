# Usage: ruby probe.rb KEY CERTIFICATE. Prints how each use of the key ends.
require "openssl"

key = OpenSSL::PKey.read(File.read(ARGV[0]))
certificate = OpenSSL::X509::Certificate.new(File.read(ARGV[1]))
{
  "private?" => -> { key.private? },
  "sign" => -> { key.sign("SHA256", "text") },
  "add_certificate" => -> { OpenSSL::SSL::SSLContext.new.add_certificate(certificate, key) },
  "to_pem" => -> { key.to_pem },
}.each do |name, use|
  use.call
  puts "#{name} works"
rescue StandardError
  puts "#{name} raises"
end
