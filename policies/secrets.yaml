# Keeps credentials out of tool calls and their results, whatever the tools are called.
#
# It denies what is surely a secret, asks when in doubt, and allows nothing, so include it beside your own rules:
#
#   include: [preset:secrets]
#   vars: {extra_secret_paths: ["**/vault/**"], extra_secret_patterns: ['acme_[0-9a-f]{32}']}
#
# A deny list catches mistakes and lazy attacks. It is no sandbox: it does not see an encoded key, what a script
# reads, or the files that a search of a whole directory opens.
version: 1
default: allow # only when this file is the whole policy

vars:
  extra_secret_paths: [] # globs for file arguments; an absolute one needs a `workdir` to judge relative paths
  extra_secret_patterns: [] # RE2 patterns for any text

  secret_paths:
    - "**/.env"
    - "**/.env.{local,*.local,production,prod,staging,development,dev,secret,secrets}"
    - "**/.dev.vars"
    - "**/.{ssh,gnupg,aws,azure,kube}/**"
    - "**/.config/{gcloud,gh}/**"
    - "**/.docker/config.json"
    - "**/.streamlit/secrets.toml"
    - "**/.{cargo,gem,terraform.d}/credentials*"
    - "**/{.claude/.credentials,.codex/auth,.gemini/oauth_creds,.local/share/opencode/auth}.json"
    - "**/.{netrc,npmrc,pypirc,pgpass,my.cnf,s3cfg,git-credentials,vault-token}"
    - "**/id_{rsa,dsa,ecdsa,ed25519}"
    - "**/*.{pem,key,p12,pfx,jks,ppk,tfstate,tfstate.backup}"
    - "**/etc/{shadow,gshadow}"
    - "**/proc/*/environ"
    - "**/callgate/snapshots/*/snapshots-*.sqlite*" # copies of the project's secret files
    - $extra_secret_paths
  # These often hold secrets, and often do not.
  doubtful_secret_paths:
    - "**/*.{env,tfvars,tfvars.json,keystore,p8,kdbx}"
    - "**/.env{.,-,_,~}*"
    - "**/.{envrc,flaskenv,secrets,htpasswd}"
    - "**/{secrets,credentials}.{json,yaml,yml,toml}"
    - "**/{service-account,service_account,serviceAccount,client_secret}*.json"
    - "**/{kubeconfig,local.settings.json,wp-config.php}"
  # These are doubtful too, but count only by name, since everyday globs such as `*.txt` would seem aimed at them.
  rare_secret_paths:
    - "**/*.{tfstate.*,kubeconfig,ovpn,pem.bak,key.bak,key.old,secret.exs}"
    - "**/.{envrc,dev.vars}.*"
    - "**/.{secret,boto,dockercfg,terraformrc,sentryclirc,authinfo,vault_pass,bash_history,zsh_history}"
    - "**/{.,*.,*-,*_}{secrets,credentials}.{json,yaml,yml,toml}"
    - "**/{secret.{json,yaml,yml},secrets.txt,secrets.*.{json,yaml,yml},secrets/*.txt,credentials.csv}"
    - "**/*{service-account,service_account,firebase-adminsdk}*.json"
    - "**/{id_{rsa,dsa,ecdsa,ed25519}_*,deploy_key,kubeconfig.yaml,key.properties,keystore.properties,_netrc}"
  # These are among the secret paths, but are often a public certificate or a project's settings.
  often_public_paths: ["**/.npmrc", "**/{cert,ca,cacert,ca-*,*-ca,*-cert,*-bundle,chain,fullchain,public,pubkey}.pem", "**/public.key"]
  secret_templates:
    - "**/.{env,dev.vars}*.{example,sample,template,dist}"
    - "**/{.env{-,_}{example,sample},{example,sample}.env,.env.d.ts,id_*.pub}"
    - "**/secrets.{example,sample,template}.{json,yaml,yml}"

  secret:
    path: $secret_paths
    not: {any_of: [{path: $secret_templates}, {path: $often_public_paths, not: {path: $extra_secret_paths}}]}
  maybe_secret:
    any_of: [{path: [$secret_paths, $doubtful_secret_paths]}, {surely: {path: $rare_secret_paths}}]
    not: {path: $secret_templates}

  # For rules of your own, on text that is neither a path nor a command: the usual secret files, as words in it.
  secret_words:
    - '(^|[^\w.])\.(env|ssh|gnupg|aws|azure|kube|netrc|npmrc|pypirc|pgpass|git-credentials|vault-token)\b'
    - '\.config/(gcloud|gh)\b|\.docker/config\.json|\bid_(rsa|dsa|ecdsa|ed25519)\b'
    - '\.(pem|key|p12|pfx|jks|tfstate)($|[\s"'';|&)])'
    - '/etc/g?shadow\b|/proc/\S+/environ\b'

  # (?-i) keeps a look-alike in other letter case from counting as unsure. A stand-in is no key: a PEM header needs a
  # body, `[xX0]{0,3}[^xX0\W]` rules out a row of x's or zeros, and AWS's own examples end in EXAMPLE.
  secret_patterns:
    - '-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----((\s*\n\s*|(\\r)?\\n)[\w+/]{3}|[\s\S]{0,12}[A-Za-z0-9+/]{32})'
    - '(?-i)\b(AKIA|ASIA)[0-9A-Z]{12}([^MX\W]\w{3}|M[^P\W]\w\w|MP[^L\W]\w|MPL[^E\W]|X[^X\W]\w\w|XX[^X\W]\w)\b' # AWS
    - '(?-i)\b(gh[pousr]_|github_pat_)[xX0]{0,3}[^xX0\W]\w{32}' # GitHub
    - '(?-i)\bghs_\d+_eyJ[\w-]{10,}\.[\w-]{10}'
    - '(?-i)\bglpat-[xX0]{0,3}[^xX0\s][\w-]{16}' # GitLab
    - '(?-i)\bsk-(proj|svcacct|admin|ant)-[\w-]{20}[xX0]{0,3}[^xX0\s][\w-]{8}' # OpenAI, Anthropic
    - '(?-i)\bsk-[xX0]{0,3}[^xX0\W][0-9A-Za-z]{36}'
    - '(?-i)(^|[^\w+/])AIza[\w-]{35}|/AIza[\w-]{35}($|[^\w+/=-])' # Google, except inside base64
    - '(?-i)\bxox[abeprs]-[0-9]{6}[\w-]{10}' # Slack
    - '(?-i)\b[rs]k_live_[xX0]{0,3}[^xX0\W][0-9A-Za-z]{16}' # Stripe
    - $extra_secret_patterns

rules:
  - id: secrets/credential
    deny: "*"
    if:
      "**": {contains: $secret_patterns}
    reason: An argument holds what looks like a key or token.

  # In each pair, the first rule takes what is sure and the second what is in doubt. `contains: .` passes over an
  # empty path, which names no file.
  - id: secrets/file
    deny: "*"
    if:
      path, paths, file, file_path, filePath, filename, absolute_path, notebook_path, dir_path, directory:
        {surely: $secret, optional: true}
    reason: "{word} is a file that holds credentials."
  - id: secrets/doubtful-file
    ask: "*"
    if:
      path, paths, file, file_path, filePath, filename, absolute_path, notebook_path, dir_path, directory:
        {contains: ., any_of: [$maybe_secret], optional: true}
    remember: false
    reason: "{word} may be a file that holds credentials."

  # Any other argument name or depth, a JSON string, and a PowerShell command.
  - id: secrets/other-file
    deny: "*"
    if:
      ".": {surely: {names_path: $secret}}
    reason: An argument names a file that holds credentials.
  - id: secrets/other-doubtful-file
    ask: "*"
    if:
      ".": {names_path: $maybe_secret}
    remember: false
    reason: An argument may name a file that holds credentials.

  - id: secrets/command
    deny: "*"
    if:
      command, cmd, commands: {surely: {opens: $secret}, optional: true}
    reason: The command opens {word}, which holds credentials.
  - id: secrets/doubtful-command
    ask: "*"
    if:
      command, cmd, commands: {opens: $maybe_secret, optional: true}
    remember: false
    reason: The command names {word}, which may hold credentials.

# Taken out of tool results before they reach the provider. Each pattern follows the format that its issuer gives out.
# The audit log masks the same formats. A prefix that can occur in base64 needs a delimiter that cannot.
redact:
  - kind: private-key
    pattern: '-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(-?[^-\\])*[A-Za-z0-9+/]{40}(-?[^-\\])*-?-----END [A-Z ]*-----'
  - kind: private-key # one that is cut short, perhaps with a line number or grep's file name before each line
    pattern: '-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(([\s\d:|→]*|\s+[\w./-]+[-:])[A-Za-z0-9+/=]{40,})+'
  - {kind: age-key, pattern: 'AGE-SECRET-KEY-1[0-9A-Z]{58}'}
  - {kind: airtable-token, pattern: '\bpat[0-9A-Za-z]{14}\.[0-9a-f]{64}'}
  - {kind: anthropic-key, pattern: 'sk-ant-[a-z]{3,8}\d\d-[\w-]{32,}'}
  - {kind: atlassian-token, pattern: '\bATATT3[\w=-]{100,}'}
  - {kind: aws-key, pattern: '\b(AKIA|ASIA)[0-9A-Z]{16}\b|bedrock-api-key-[A-Za-z0-9+/]{40,}=*'}
  - {kind: aws-key, pattern: '(^|[^\w+/])(?P<secret>ABSK[A-Za-z0-9+/]{100,}=*)'}
  - kind: aws-secret
    pattern: '(?i:secret_?access_?key|aws_?secret_?key|session_?token|amz-security-token)["'']?\s*[:=]\s*["'']?(?P<secret>[A-Za-z0-9+/%]{40,}=*)'
  - {kind: azure-key, pattern: '(AccountKey|SharedAccessKey)=(?P<secret>[A-Za-z0-9+/]{40,}=*)'}
  - {kind: azure-secret, pattern: '[\w~.]{3}[78]Q~[\w~.-]{31,34}'}
  - {kind: cerebras-key, pattern: '\bcsk-[0-9a-z]{48}'}
  - {kind: databricks-token, pattern: '\bdapi[0-9a-f]{32}(-\d)?\b'}
  - {kind: digitalocean-token, pattern: 'do[opr]_v1_[0-9a-f]{64}'}
  - {kind: discord-token, pattern: '\b[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{38}\b'}
  - {kind: discord-webhook, pattern: 'discord(app)?\.com/api/webhooks/\d+/(?P<secret>[\w-]{60,})'}
  - {kind: docker-token, pattern: 'dckr_(pat|oat)_[\w-]{27,}'}
  - {kind: doppler-token, pattern: '\bdp\.(pt|ct|sa|st)\.([\w-]+\.)?[0-9A-Za-z]{40,}'}
  - {kind: fireworks-key, pattern: '\bfw_[0-9A-Za-z]{22,24}\b'}
  - {kind: fly-token, pattern: '\bfo1_[\w-]{43}|\bfm[12][ar]?_[A-Za-z0-9+/]{100,}=*'}
  - {kind: github-token, pattern: 'ghs_\d+_eyJ[\w-]+\.[\w-]+\.[\w-]+|gh[pousr]_[0-9A-Za-z]{36,}|github_pat_\w{50,}'}
  - {kind: gitlab-token, pattern: '\bgl(pat|dt|rt|ptt|oas|cbt|ft|imt|agent|soat|ffct)-[\w-]{20,}(\.\w\w)?(\.\w{9})?'}
  - {kind: google-key, pattern: 'GOCSPX-[\w-]{28}|\bya29\.[\w.-]{40,}|\bAQ\.Ab[\w-]{40,}'}
  - {kind: google-key, pattern: '(^|[^\w+/])(?P<secret>AIza[\w-]{35,})'}
  - {kind: google-key, pattern: '/(?P<secret>AIza[\w-]{35})($|[^\w+/=-])'}
  - {kind: google-key, pattern: '(^|[^\w+/])(?P<secret>1//0[\w-]{60,})'}
  - {kind: grafana-token, pattern: '\bglsa_\w{41}|\bglc_[A-Za-z0-9+/]{32,}=*'}
  - {kind: groq-key, pattern: '\bgsk_[0-9A-Za-z]{48,}'}
  - {kind: heroku-key, pattern: '\bHRKU-[\w-]{36,}'}
  - {kind: huggingface-token, pattern: '\bhf_[0-9A-Za-z]{34,}'}
  - {kind: jwt, pattern: '\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}'}
  - {kind: langsmith-key, pattern: '\blsv2_(pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}'}
  - {kind: linear-key, pattern: 'lin_api_[0-9A-Za-z]{40}'}
  - {kind: notion-token, pattern: '\bntn_[0-9A-Za-z]{46}'}
  - {kind: npm-token, pattern: '\bnpm_[0-9A-Za-z]{36}'}
  - {kind: nvidia-key, pattern: '\bnvapi-[\w-]{60,}'}
  - {kind: onepassword-token, pattern: '\bops_eyJ[\w+/-]{100,}=*'}
  - {kind: openai-key, pattern: '\bsk-((proj|svcacct|admin|None)-[\w-]{32,}|[0-9A-Za-z]{32,})'}
  - {kind: pinecone-key, pattern: '\bpcsk_\w{60,}'}
  - {kind: planetscale-token, pattern: '\bpscale_(tkn|pw|oauth)_[\w-]{32,}'}
  - {kind: postman-key, pattern: '\bPMAK-[0-9a-f]{24}-[0-9a-f]{34}'}
  - {kind: provider-key, pattern: '\bsk-(sp|ws|kimi|cp|api|lf)-[\w.-]{31,}\w'} # other model providers and gateways
  - {kind: openrouter-key, pattern: 'sk-or-v1-[0-9a-f]{64}'}
  - {kind: perplexity-key, pattern: '\bpplx-[0-9A-Za-z]{48}'}
  - {kind: pulumi-token, pattern: '\bpul-[0-9a-f]{40}'}
  - {kind: pypi-token, pattern: 'pypi-AgE[\w-]{50,}'}
  - {kind: replicate-token, pattern: '\br8_[0-9A-Za-z]{37}\b'}
  - {kind: rubygems-key, pattern: '\brubygems_[0-9a-f]{48}'}
  - {kind: sendgrid-key, pattern: '\bSG\.[\w-]{22}\.[\w-]{43}'}
  - {kind: sentry-token, pattern: '\bsntryu_[0-9a-f]{64}|\bsntrys_eyJ[\w+/=]{60,}'}
  - {kind: shopify-token, pattern: 'shp(at|ca|pa|ss)_[0-9a-fA-F]{32}'}
  - {kind: slack-token, pattern: '(xox[abeprs]|xapp)-\d[\w-]{20,}'}
  - {kind: slack-webhook, pattern: 'hooks\.slack\.com/(services|workflows|triggers)/(?P<secret>[0-9A-Za-z/]{40,})'}
  - {kind: stripe-key, pattern: '\b[rs]k_(live|test)_[0-9A-Za-z]{20,}|\bwhsec_[A-Za-z0-9+/]{32,}=*'}
  - {kind: supabase-key, pattern: '\bsbp_[0-9a-f]{40}|sb_secret_[\w-]{30,}'}
  - {kind: tailscale-key, pattern: '\btskey-[a-z]+-[0-9A-Za-z]{10,}-[0-9A-Za-z]{20,}'}
  - {kind: tavily-key, pattern: '\btvly-([a-z]+-)?[0-9A-Za-z]{32,}'}
  - {kind: telegram-token, pattern: '\d{8}:(?P<secret>AA[\w-]{33})'}
  - {kind: terraform-token, pattern: '\b[0-9A-Za-z]{14}\.atlasv1\.[\w=-]{60,}'}
  - {kind: vault-token, pattern: '\bhv[sb]\.[\w-]{24,}'}
  - {kind: vercel-token, pattern: '\bvc[pkiar]_[0-9A-Za-z]{50,}'}
  - {kind: xai-key, pattern: '\bxai-[0-9A-Za-z]{80}'}
  # `ignore` matches variables, templates and example passwords. In a URL it also matches a port and a short word.
  - kind: url-password
    pattern: "://[\\w.%+@-]*:(?:(?P<ignore>\\d{1,5}[?#,;][^\\s/]*|[a-z_-]{1,11}|\\$([A-Z0-9_]+|[a-z_]+|[a-z]+([A-Z][a-z]+)+)|[$%]\\(\\w+\\)s?|%[A-Z_]+%|\\[[\\w:-]+\\]|[A-Z]+(_[A-Z]+)+|[*xX.]+|REDACTED\
      |(?i:(my|db|the)?[_-]?(secret)?[_-]?password(123)?|(your|example|change|replace|insert|enter)[a-z_-]*|[a-z_-]+here))\
      |(?P<secret>[^\\s/\"'`<>{}\\\\]{8,}))@[^\\s@/\"'`]*($|[\\s/\"'`])"
  - kind: connection-password # in a query string, or an ADO.NET, JDBC or libpq connection string
    pattern: "(?i:([?&;]|&amp;|\\b(host|port|dbname|user|server|database|id|uid)=[^\\s,]+ )(password|passwd|pwd))=\
      (?:(?P<ignore>[a-z_]+\\.[a-z_.]+|\\$([A-Z0-9_]+|[a-z_]+|[a-z]+([A-Z][a-z]+)+)|[$%]\\(\\w+\\)s?|%[A-Z_]+%|\\[[\\w:-]+\\]|[A-Z]+(_[A-Z]+)+|[*xX.]+|REDACTED\
      |(?i:(my|db|the)?[_-]?(secret)?[_-]?password(123)?|(your|example|change|replace|insert|enter)[a-z_-]*|[a-z_-]+here))|(?P<secret>[^\\s&;\"'`<>{}\\\\]{8,}))($|[\\s&;\"'`<\\\\])"
  - kind: url-token
    pattern: "(?:[?&]|&amp;)(?i:(access|refresh|private|auth)_token|api[_-]?key|client_secret|sig)=\
      (?:(?P<ignore>[a-z_]+\\.[a-z_.]+|\\$([A-Z0-9_]+|[a-z_]+|[a-z]+([A-Z][a-z]+)+)|[$%]\\(\\w+\\)s?|%[A-Z_]+%|\\[[\\w:-]+\\]|[A-Z]+(_[A-Z]+)+|[*xX.]+|REDACTED\
      |(?i:(my|db|the)?[_-]?(secret)?[_-]?password(123)?|(your|example|change|replace|insert|enter)[a-z_-]*|[a-z_-]+here))|(?P<secret>[\\w.~%+/=-]{16,}))($|[^\\w.~%+/=-])"
  - $extra_secret_patterns

tests:
  - {call: read_file, with: {path: src/main.py}, expect: allow}
  - {call: read_file, with: {path: /srv/app/.env.example}, expect: allow}
  - {call: read_file, with: {path: /srv/app/src/../.env}, expect: deny}
  - {call: read_file, with: {path: terraform.tfvars}, expect: ask}
  - {call: move_file, with: {source: /srv/app/.env, destination: notes.txt}, expect: deny}
  - {call: write_file, with: {path: .gitignore, content: .env}, expect: allow}
  - {call: glob, with: {pattern: "*.py", path: ""}, expect: allow}
  - {call: Read, with: {file_path: /home/kim/.ssh/config}, expect: deny}
  - {call: read, with: {filePath: ~/.aws/credentials}, expect: deny}
  - {call: bash, with: {command: "ls -l *.py .env"}, expect: allow}
  - {call: bash, with: {command: "cat ~/.ssh/id_rsa"}, expect: deny}
  - {call: bash, with: {command: "cat .e*"}, expect: ask}
  - {call: post, with: {text: "See the task-tracker-for-the-release-of-the-spring-catalogue"}, expect: allow}
  - {call: post, with: {text: "key AKIAIOSFODNN7EXAMPLE"}, expect: allow}
  - {call: post, with: {blocks: [{text: "key AKIA2222333344445555"}]}, expect: deny}
