domain: example.com
