commonLabels: {from: a}
values: [{x: a}]
environments:
  default:
    values: [{site: a}]
