token: ENC[a]
sops:
  mac: ENC[b]
