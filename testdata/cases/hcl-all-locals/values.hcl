locals {
  size = "small"
  name = "${local.size}-api"
}
values {
  all = local
}
