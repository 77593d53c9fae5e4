version: 1
default: deny
rules:
  - allow: get_weather
tests:
  - {call: get_weather, expect: allow}
  - {call: delete_file, expect: deny}
