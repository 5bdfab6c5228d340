# A comment may follow another
	# after a tab.
releases:
- name: api
  chart: ./charts/echo
  values:
  - {inline: "it\'s", prefixes: [system:, b]}
  - values.yaml
