commonLabels: {from: b}
namespace: b
values: [{w: b}]
environments:
  default:
    values: [{site: b, more: b}]
