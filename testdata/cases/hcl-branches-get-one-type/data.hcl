values {
  tuple   = true ? [1, 2] : ["a", 3]
  list    = true ? [1, true] : ["a"]
  empty   = true ? [1, "b"] : []
  numbers = true ? [1, 2] : [3]
  object  = true ? { a = 1, b = 2 } : { a = "x", b = 3 }
  map     = true ? { a = 1, b = 2 } : { c = "x" }
  nested  = false ? [{ a = "x" }] : [{ a = 1 }, { a = 2 }]
}
