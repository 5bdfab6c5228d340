values {
  some = range(1000)
  many = [for a in hv.some : [for b in hv.some : [for c in hv.some : 1 if false]]]
}
