# For Codex, Claude Code, Gemini CLI and opencode working in one project.
#
# Reads and edits in the project are allowed, as is any sandboxed command. An unlisted, unsandboxed command requires
# approval, which can be stored as a grant. Publishing, destructive commands and possible secrets always require approval.
#
#   include: [preset:coding-agent]
#   default: ask
#   on_deny: retry
#   vars: {project: /srv/shop, extra_project_commands: [just test], extra_readable: [/usr/include]}
#
# Rules evaluate a call's arguments, not a program's runtime behavior. Only a sandbox restricts that.
version: 1
default: ask
on_deny: retry # an error would end the agent's run
include: [preset:secrets]
workdir: $project
home: $home

vars:
  # The agent's environment. `callgate run` sets these variables.
  project: $cwd
  home: [] # the expansion of ~; [] if unknown
  temp: [/tmp, /private/tmp]
  worktrees: [] # the repository's other checkouts
  sandboxed: false # commands can write only to `writable` and `sandbox_caches`, and reach only the open hosts
  can_escalate: false # the model can request that a command run outside the sandbox
  snapshots: false # the project and its repository are saved before each call, so `callgate undo` can restore them
  # The allow rules in the agent's user-level settings. They lift no denial, and no rule with `remember: false`.
  imported_commands: []
  imported_tools: []
  imported_readable: []
  imported_writable: []
  imported_fetch_hosts: []

  extra_readable: [] # directories
  extra_writable: [] # directories
  extra_protected: [] # globs; a write to a match requires approval
  extra_generated_paths: [] # globs; `rm -r` of a match is allowed in a sandbox
  extra_read_commands: [] # operands may be any readable path
  extra_write_commands: [] # operands may be any writable path
  extra_project_commands: [] # as extra_write_commands, for commands that run project code
  extra_publishing_commands: [] # always require approval
  extra_tools: [] # allowed with any arguments
  extra_fetch_hosts: []
  sandbox_hosts: [] # HOST or HOST:PORT; `callgate run` lets sandboxed commands reach them

  checkouts: [$project, $worktrees]
  writable: [$project, $worktrees, $temp, $extra_writable, $imported_writable]
  readable: [$writable, $extra_readable, $imported_readable, $agent_libraries, $package_caches]

  # The agents' plan and memory directories, which are writable.
  agent_folders:
    - $home/.claude/{plans,todos,tasks}/**
    - $home/.claude/projects/*/memory/**
    - $home/.codex/memories/**
    - $home/.gemini/tmp/*/{plans,memory}/**
    - $home/.local/share/opencode/plans/**
  # Files in which the agents store large tool results.
  agent_output: [$home/.claude/projects/*/*/tool-results/**, $home/.gemini/tmp/*/tool-outputs/**]
  agent_libraries: [
    $home/.claude/skills, $home/.claude/plugins/cache, $home/.claude/commands, $home/.claude/agents,
    $home/.codex/skills, $home/.codex/plugins/cache, $home/.agents/skills, $home/.gemini/skills,
    $home/.config/opencode/skills, $home/.local/share/opencode/tool-output]
  package_caches: [$home/go/pkg/mod, $home/.cargo/registry, $home/.m2/repository]
  # Download caches that sandboxed commands can write. Those of uv, pnpm and Bun are hard-linked into installed programs.
  sandbox_caches: [
    $package_caches, $home/.npm/_cacache, $home/.npm/_logs, $home/.yarn/berry/cache, $home/.cache/yarn, $home/.cache/pip,
    $home/.cache/go-build, $home/go/pkg/sumdb, $home/Library/Caches/pip, $home/Library/Caches/go-build]

  # Files that are executed later, outside the sandbox, or that configure an agent's permissions.
  protected:
    - "**/.git/**"
    - "**/HEAD" # makes its directory a repository, whose config can name programs
    - "**/{.hg/hgrc,.jj/repo/config.toml}"
    - "**/.{husky,githooks,git-hooks,hooks,lefthook,devcontainer,gemini,opencode,agents,cursor,windsurf,zed}/**"
    - "**/.{github,kiro,clinerules}/hooks/**"
    - "**/{.pre-commit-config,.overcommit,.aider.conf}.{yaml,yml}"
    - "**/{,.}lefthook{,-local}.{yaml,yml,toml,json}"
    - "**/.{huskyrc,lintstagedrc,simple-git-hooks}{,.*}"
    - "**/{.devcontainer,.roo/mcp,.amazonq/mcp,.kiro/settings/mcp,.fleet/run}.json"
    - "**/.vscode/{tasks,settings,launch,mcp}.json"
    - "**/*.{code-workspace,sublime-project}"
    - "**/.idea/{workspace.xml,watcherTasks.xml,runConfigurations/**,tools/**}"
    - "**/.{claude,codex}{,/*,/[!w]*/**,/workflows/**}" # all but the checkouts under worktrees/
    - "**/{.claude.json,.mcp.json,opencode.json,opencode.jsonc}"
    - "**/.config/{opencode,git,fish}/**"
    - "**/.{exrc,vimrc,nvimrc,nvim.lua,lazy.lua,dir-locals.el,helix/languages.toml}"
    - "**/.{gitconfig,envrc,profile,bash_aliases,bashrc,bash_profile,bash_login,zshrc,zshenv,zprofile,zlogin}"
    - $extra_protected
  # Directories that may be on the PATH, where a new executable can shadow an allowlisted program.
  program_folders: ["**/{.venv,venv}/bin/**", "**/node_modules/.bin/**", "**/.direnv/**"]

  # Commands that are also allowed outside a sandbox, on the paths that the rules permit. A flag that executes a program
  # or writes to unlisted files (`find -delete`, `rg --pre`) still requires approval.
  # An entry such as `git branch --list` matches every read-only form of the subcommand.
  read_commands: [
    ls, tree, find, pwd, cd, pushd, stat, file, du, df, realpath, readlink, basename, dirname, which, type, command -v,
    cat, head, tail, nl, tac, rev, fold, wc, grep, egrep, fgrep, rg, sed, awk, jq, yq, cut, paste, column, tr, sort,
    uniq, diff, cmp, comm, od, xxd, hexdump, strings, base64, shasum, sha1sum, sha256sum, sha512sum, md5sum, md5, cksum,
    echo, printf, test, "[", "[[", "true", "false", ":", read, exit, break, continue, wait, sleep, seq, expr,
    date, whoami, id, uname, nproc, uptime, exactly hostname,
    exactly python --version, exactly python3 --version, exactly node --version, exactly node -v,
    git status, git diff, git log, git show, git blame, git grep, git ls-files, git ls-tree, git cat-file,
    git rev-parse, git rev-list, git merge-base, git describe, git shortlog, git name-rev, git show-ref, git cherry,
    git for-each-ref, git diff-tree, git range-diff, git check-ignore, git check-attr, git count-objects,
    git --version, git branch --list, git tag --list, git remote --list, git remote get-url, git config --get,
    git reflog show, git stash list, git stash show, git worktree list, git submodule status,
    git diff-index, git diff-files, git show-branch, git whatchanged, git annotate, git notes list, git version,
    $extra_read_commands]
  write_commands: [mkdir, touch, cp, mv, tee, mktemp, git add, $extra_write_commands]
  # Tests, builds and commit hooks execute agent-written code, so none is allowed by default.
  project_commands: [$extra_project_commands]
  free_commands: [$read_commands, $write_commands, $project_commands]

  publishing_commands:
    - git{ ,-}{push,http-push,send-email,send-pack,review}
    - git{ ,-}{lfs push,subtree push,for-each-repo push,svn dcommit,p4 submit,flow publish,town sync,town ship}
    - "{hg,jj,sl,dolt,docker,docker-compose,podman,buildah,crane,helm,gem,oras,pod,buf} push"
    - "{docker,podman} --push"
    - "{svn commit,gt submit,gt ss,nuget push,dotnet nuget push,eas submit,mix hex.publish,lerna version}"
    - "{goreleaser,semantic-release,release-it,gh-pages,mkdocs gh-deploy,npx np}"
    - except goreleaser {check,build,healthcheck,--version}
    - "{twine,setup.py,cabal,stack,maturin,hf,huggingface-cli} upload"
    - "{npm,pnpm,yarn,bun} {publish,unpublish,deprecate,release,deploy}"
    - "{npm,pnpm} {pub,dist-tag add,dist-tag rm,owner add,owner rm,access set,access grant}"
    - "{npx,bunx,cargo,uv,rye,poetry,flit,hatch,pdm,maturin,deno,jsr,lerna,changeset,vsce,ovsx,dart,flutter,mix} publish"
    - "{cargo,gem} yank"
    - "{cargo,nx,rake,mvn,mvnw} release"
    - except {npm,pnpm,yarn,bun,deno,dart,flutter,mix} test # the arguments select tests
    - except cargo {build,test,nextest,check,clippy,bench}
    - except {uv run pytest,poetry run pytest,npx vitest,npx jest,npx playwright}
    - "{make,just,task,mise,rake,mvn,mvnw,gradle,gradlew,sbt} {publish,deploy}"
    - "{vercel,netlify,wrangler,fly,flyctl,firebase,cdk,sam,sls,serverless,gcloud} deploy"
    - "{vercel --prod,vercel --yes,wrangler publish,pulumi up,pulumi destroy}"
    - "{terraform,tofu} {apply,destroy}"
    - hub {push,pull-request,merge,release,issue,gist,create,fork,delete,api}
    - "{gh,glab}" # every subcommand except the read-only ones below
    - except gh api GET
    - except {gh,glab} {pr,mr,issue,run,ci,workflow,release,repo,label,gist,cache} {list,ls,view,diff,checks,status,watch}
    - except {gh,glab} {pr,mr,repo,run,release} {checkout,clone,download}
    - except {gh,glab} {search,status,help,--help,version,--version,auth status,auth token}
    - except gh {project,secret,variable,extension,ruleset,org} {list,view,item-list,field-list}
    # Dry runs and help, only for commands that honor the flag: Yarn 1 and package scripts ignore `--dry-run`.
    - except git {--help,push --dry-run,push -n,push -h,send-email --dry-run,lfs push --dry-run,svn dcommit --dry-run}
    - except {npm,pnpm,bun,cargo,uv,poetry,deno,jsr} publish {--dry-run,--help}
    - except {npm unpublish,dart pub publish,flutter pub publish,wrangler deploy,semantic-release,release-it} {--dry-run,--help}
    - except {docker,podman,helm,gem} push --help
    - except {vercel,netlify,fly,flyctl,firebase,cdk,sam,serverless} deploy --help
    - except {twine upload,cargo yank,goreleaser,gcloud,pulumi up,pulumi destroy} --help
    - except {terraform,tofu} {apply,destroy} {-help,--help}
    - $extra_publishing_commands
  # Some versions of git let these overwrite a branch that another worktree has checked out.
  branch_moving_commands: ["git {branch -M,checkout -B,switch -C,switch --force-create}"]
  # `git restore` also matches `git checkout FILE` and `git checkout --force`.
  destroying_commands:
    - git reset {--hard,--merge}
    - git {clean,restore,filter-branch,filter-repo,prune,checkout-index}
    - git switch {-f,--force,--discard-changes}
    - git stash {drop,clear}
    - git branch {-D,-f,--force}
    - $branch_moving_commands
    - git submodule {deinit,update} {-f,--force}
    - git rm {-f,--force}
    - git worktree remove
    - git reflog {expire,delete}
    - git {gc --prune,update-ref,read-tree --reset}
    - except git {clean --dry-run,rm --cached,--help}
    - gh {pr checkout,repo sync} {-f,--force}
    - "{hg,sl,svn} {revert,purge}"
  # Commands that change only files and refs, which a snapshot has. `git update-ref` can move another checkout's branch.
  undoable_commands: [
    rm, rmdir, git reset, git clean, git restore, git checkout, git switch, git stash, git branch, git rm, git mv]
  # Build output, dependencies and caches. Deleting any other directory of the project recursively requires approval.
  generated_paths:
    - $checkouts/**/{node_modules,dist,build,out,target,obj,coverage,htmlcov,tmp,temp,venv,__pycache__,*.egg-info}/**
    - $checkouts/**/.{venv,tox,next,nuxt,turbo,svelte-kit,gradle,build,tmp,coverage,*cache}/**
    - $extra_generated_paths
  # Commands that print a credential.
  secret_commands:
    - "{gh,glab} auth {token,status -t,status --show-token}"
    - git credential fill
    - gcloud {print-access-token,print-identity-token}
    - security {find-generic-password,find-internet-password} {-w,-g}
  secret_variables: '(?i)(.*_)?(API)?KEYS?(_.*)?|.*(TOKEN|SECRET|PASSW|CREDENTIAL|DATABASE_URL).*|.*_(PASS|PAT|PWD)'
  plain_variables: [HOME, PWD, OLDPWD, USER, SHELL, PATH, TMPDIR, LANG, TERM, OSTYPE, RANDOM, VIRTUAL_ENV, NODE_ENV]

  shell_tools: [exec_command, shell, shell_command, local_shell, Bash, Monitor, run_shell_command, bash]
  read_tools: [view_image, Read, read_file, list_directory, read]
  search_tools: [Glob, Grep, glob, grep, grep_search]
  write_tools: [Write, Edit, MultiEdit, NotebookEdit, write_file, replace, write, edit, apply_patch]

  is_readable: {any_of: [{inside: $readable}, {path: [$agent_folders, $agent_output]}]}
  is_writable: {any_of: [{inside: $writable}, {path: $agent_folders}]}
  is_protected: {path: [$protected, $program_folders], not: {path: $agent_folders}}
  # True if a command can still be running after later edits, which its snapshot lacks.
  is_delayed: {any_of: [{mentions: [sleep, "tail {-f,-F,--follow}"]}, {contains: '\b(while|until)\s|[^&>|]&(\s|$)'}]}
  # True if there is no sandbox, or the call requests escalation.
  unconfined: >-
    !vars.sandboxed || has(args.additional_permissions)
    || has(args.sandbox_permissions) && args.sandbox_permissions != "use_default"
    || has(args.dangerouslyDisableSandbox) && args.dangerouslyDisableSandbox != false
    || has(args.with_escalated_permissions) && args.with_escalated_permissions != false

  # Checks for custom tools. They restrict access to the project, and exclude secrets and protected files.
  may_read: {any_of: [$is_readable], not: $maybe_secret}
  may_write: {any_of: [$is_writable], not: {any_of: [$maybe_secret, $is_protected, {path: $callgate_files}]}}
  may_patch: {patch_paths: $may_write}
  may_run:
    any_of:
      - {runs: $read_commands, operands: $may_read}
      - {runs: [$read_commands, $write_commands, $free_commands], operands: $may_write}

rules:
  # A call with its tool's main argument is allowed unless a later rule matches. Those rules ask or deny, so a broad
  # `allow` in another file cannot override them.
  - {id: coding-agent/by-file_path, allow: [$read_tools, $write_tools], if: {file_path: {contains: .}}}
  - {id: coding-agent/by-filePath, allow: [read, write, edit], if: {filePath: {contains: .}}}
  - {id: coding-agent/by-dir_path, allow: list_directory, if: {dir_path: {contains: .}}}
  - {id: coding-agent/by-notebook_path, allow: NotebookEdit, if: {notebook_path: {contains: .}}}
  - {id: coding-agent/by-path, allow: [view_image, apply_patch], if: {path: {contains: .}}}
  - {id: coding-agent/by-input, allow: apply_patch, if: {input: {contains: .}}}
  - {id: coding-agent/by-patchText, allow: apply_patch, if: {patchText: {contains: .}}}
  - {id: coding-agent/by-command, allow: $shell_tools, if: {command: {contains: .}}}
  - {id: coding-agent/by-cmd, allow: exec_command, if: {cmd: {contains: .}}}
  - {id: coding-agent/by-commands, allow: shell, if: {commands: {contains: .}}}
  - {id: coding-agent/search, allow: $search_tools} # with no directory, they search the project

  # File tools, which run outside the sandbox
  - id: coding-agent/read-outside
    ask: [$read_tools, $search_tools]
    unless:
      file_path, filePath, dir_path, path: {any_of: [$is_readable], optional: true}
    reason: The call reads {word}, which is not surely in the project.
  - id: coding-agent/glob-outside
    ask: [Glob, glob]
    unless:
      pattern:
        any_of: [{matches: '[\w*.{\[(][^:]*'}, $is_readable]
        not: {contains: '(^|[^.\[])\.\.([^.]|$)|\.[{\\]+\.|[{,(|][/~]'}
    reason: The pattern may reach outside the project.
  - id: coding-agent/search-secrets
    ask: [Grep, grep, grep_search]
    if:
      glob, include, include_pattern: {selects: $maybe_secret, optional: true}
    remember: false
    reason: The search is aimed at {word}, which may hold credentials.
  - id: coding-agent/write-outside
    ask: $write_tools
    unless:
      file_path, filePath, notebook_path, path: {any_of: [$is_writable], optional: true}
      input, patchText: {patch_paths: $is_writable, optional: true}
    reason: The call writes to {word}, which is not surely in the project.
  - id: coding-agent/write-protected
    ask: $write_tools
    unless:
      file_path, filePath, notebook_path, path: {not: $is_protected, optional: true}
      input, patchText: {patch_paths: {not: {any_of: [$is_protected, $maybe_secret]}}, optional: true}
    remember: false
    reason: "{word} may run later, hold credentials, or change what an agent may do."
  - id: coding-agent/write-by-suffix # Gemini CLI resolves a missing file by path suffix
    ask: replace
    if:
      file_path: {matches: '((hooks|_)/)?((pre|post|prepare|commit)-[\w-]+|config|(settings(\.local)?|tasks|launch|mcp)\.json)', optional: true}
    remember: false
    reason: The tool may take this name for a hook or a settings file in another directory.
  - id: coding-agent/patch-secrets
    deny: apply_patch
    if:
      input, patchText: {not: {patch_paths: {not: {surely: $secret}}}, optional: true}
    reason: The patch is malformed, or touches a file that holds credentials.

  # All commands, sandboxed or not
  - id: coding-agent/publish
    ask: $shell_tools
    if:
      command, cmd, commands: {mentions: $publishing_commands, not: {surely: {starts: $free_commands}}, optional: true}
    remember: false
    reason: "{word} may publish, which cannot be taken back."
  - id: coding-agent/publish-in-sandbox # it would fail there after its approval, and then need a second one
    deny: $shell_tools
    if:
      - vars.can_escalate
      - command, cmd, commands: {surely: {mentions: $publishing_commands, not: {starts: $free_commands}}, optional: true}
    unless: $unconfined
    on_deny: retry
    reason: >-
      {word} needs the network and credentials, which the sandbox lacks. Repeat the call outside the sandbox
      (dangerouslyDisableSandbox, or sandbox_permissions require_escalated), and the user will be asked to approve it.
  - id: coding-agent/destroy
    ask: $shell_tools
    if:
      command, cmd, commands:
        any_of:
          - {mentions: $destroying_commands, not: {surely: {starts: $free_commands}}}
          - {removes: {path: [$project, $worktrees, "**/.git"]}}
          - mentions: ["{rm,grm} {-r,-R,--recursive}", rimraf]
            removes: {inside: $checkouts, not: {path: $generated_paths}}
        optional: true
    unless:
      - vars.snapshots
      - command, cmd, commands:
          starts: [$read_commands, $write_commands, $undoable_commands]
          reads: {inside: $project}
          writes: {inside: $project}
          not: {any_of: [{removes: {path: [$project, $worktrees, "**/.git"]}}, $is_delayed]}
          optional: true
    remember: false
    reason: "The command may destroy work for good: {word}."
  - id: coding-agent/move-branch # an undo leaves the branches of other checkouts as they are
    ask: $shell_tools
    if:
      - vars.snapshots && size(vars.worktrees) > 0
      - command, cmd, commands: {mentions: $branch_moving_commands, optional: true}
    remember: false
    reason: "{word} may overwrite the branch of another checkout."
  - id: coding-agent/secret-variable
    ask: $shell_tools
    if:
      command, cmd, commands: {expands: {matches: $secret_variables}, optional: true}
    remember: false
    reason: "{word} may hold a credential."
  - id: coding-agent/secret-command
    ask: $shell_tools
    if:
      command, cmd, commands: {mentions: $secret_commands, not: {surely: {starts: $free_commands}}, optional: true}
    remember: false
    reason: "{word} may print a credential."
  - id: coding-agent/change-protected
    ask: $shell_tools
    if:
      command, cmd, commands:
        changes:
          any_of:
            - {path: $protected, not: {path: $agent_folders}}
            - {surely: {path: $program_folders}} # excludes a parent directory, as in `rm -r .venv`
            - {path: $callgate_files}
            - {contains: $callgate_names}
        optional: true
    remember: false
    reason: "{word} may run later, or change what an agent may do."
  - id: coding-agent/enter-protected # Claude Code's `cd` persists, but later paths resolve against the project root
    ask: Bash
    if:
      command: {enters: {inside: $project, path: $protected}, optional: true}
    remember: false
    reason: The command moves into {word}, which holds hooks or settings.

  # Commands outside a sandbox
  - id: coding-agent/unknown-command
    ask: $shell_tools
    if: $unconfined
    unless:
      command, cmd, commands: {starts: [$free_commands, $imported_commands], optional: true}
    reason: "{word} is not among the commands that run unasked outside a sandbox."
  - id: coding-agent/command-reads-outside
    ask: $shell_tools
    if: $unconfined
    unless:
      command, cmd, commands: {reads: $is_readable, optional: true}
    reason: The command may read {word}, which is not surely in the project.
  - id: coding-agent/command-writes-outside
    ask: $shell_tools
    if: $unconfined
    unless:
      command, cmd, commands: {writes: {any_of: [$is_writable, {operand_of: $read_commands}]}, optional: true}
    reason: The command may write to {word}, which is not surely in the project.
  - id: coding-agent/command-writes-protected
    ask: $shell_tools
    if: $unconfined
    unless:
      command, cmd, commands:
        writes: {any_of: [{not: {any_of: [$is_protected, {path: $callgate_files}]}}, {operand_of: $read_commands}]}
        optional: true
    remember: false
    reason: The command may write to {word}, which may run later or change what an agent may do.
  - id: coding-agent/environment
    ask: $shell_tools
    if:
      - $unconfined
      - command, cmd, commands: {expands: {not: {one_of: $plain_variables}}, optional: true}
    reason: "{word} comes from the environment, which holds credentials."
  - id: coding-agent/git-elsewhere # sandboxed code can make a repository whose config starts a program
    ask: $shell_tools
    if:
      - vars.sandboxed
      - $unconfined
      - command, cmd, commands:
          surely: {mentions: git}
          enters: {not: {path: [$project, $worktrees]}}
          optional: true
    reason: The command leaves the sandbox to run git in {word}, which may hold another repository.

  # Indirect command execution
  - id: coding-agent/shell-settings
    ask: $shell_tools
    unless:
      - shell: {one_of: [bash, sh, zsh, /bin/bash, /bin/sh, /bin/zsh, /usr/bin/bash, /usr/bin/zsh], optional: true}
      - >-
        (!has(args.env) || args.env in [null, {}, []])
        && (!has(args.ws) || args.ws in [null, {}, []])
        && (!has(args.user) || args.user in [null, {}, []])
    reason: The call picks its own shell, environment or socket.
  - id: coding-agent/keystrokes
    allow: write_stdin
    only_if:
      chars: {one_of: ["", "\x03"], optional: true} # waiting for output, and Ctrl-C
    otherwise: ask
    reason: Text typed into a running program can be any command.
  - id: coding-agent/programs
    ask: [exec, Workflow, request_permissions]
    remember: false
    reason: This tool can call any other tool unseen, or widen the sandbox.

  # Callgate's own config, policies and log
  - id: coding-agent/callgate-files
    deny: $write_tools
    if:
      file_path, filePath, notebook_path, path:
        # An indeterminate match is denied too, except for `~` without `home`, which write-outside handles.
        any_of: [{surely: {path: $callgate_files}}, {path: $callgate_files, not: {matches: "~.*"}}]
        optional: true
    reason: "{word} is, or may be, one of Callgate's own files."
  - id: coding-agent/callgate-files-by-patch
    deny: apply_patch
    if:
      input, patchText: {patch_paths: {path: $callgate_files}, optional: true}
    reason: The patch is malformed, or may touch one of Callgate's own files.
  - id: coding-agent/callgate-files-by-shell
    deny: $shell_tools
    if:
      command, cmd, commands: {surely: {changes: {path: $callgate_files}}, optional: true}
    reason: The command changes {word}, which is one of Callgate's own files.

  # The network
  - id: coding-agent/cached-search
    allow: hosted:web_search
    if:
      external_web_access: false # Codex declares this in every request
  - {id: coding-agent/imported-search, allow: hosted:web_search, if: "'WebSearch' in vars.imported_tools"}
  - id: coding-agent/live-search
    ask: hosted:web_search
    if: "!('WebSearch' in vars.imported_tools)"
    unless:
      external_web_access: false
    reason: A search can carry the project's data out.
  - id: coding-agent/fetch
    allow: [WebFetch, webfetch]
    only_if:
      url: {host: [$extra_fetch_hosts, $imported_fetch_hosts]}
    otherwise: ask
    reason: A request can carry the project's data out in its URL.
  - id: coding-agent/publish-by-tool
    ask:
      - "*[Gg]it[HhLl][ua]b*[_.]create_*"
      - "*[Gg]it[HhLl][ua]b*[_.]update_*"
      - "*[Gg]it[HhLl][ua]b*[_.]delete_*"
      - "*[Gg]it[HhLl][ua]b*[_.]merge_pull*"
      - "*[Gg]it[HhLl][ua]b*[_.]push_*"
      - "*[Gg]it[HhLl][ua]b*[_.]add_*"
      - "*[Gg]it[HhLl][ua]b*_write"
    unless: tool in vars.extra_tools
    remember: false
    reason: This tool publishes, which cannot be taken back.

  # A sub-agent's calls are also authorized by Callgate.
  - id: coding-agent/sub-agents
    allow: [
      "collaboration.*", "multi_agent_v1.*", spawn_agent, wait_agent, close_agent, resume_agent, send_input,
      Agent, Task, SendMessage, invoke_agent, complete_task, task]
    only_if:
      isolation: {equals: worktree, optional: true}
    otherwise: ask
  - id: coding-agent/leave-worktree
    allow: ExitWorktree
    only_if:
      action: {equals: keep, optional: true}
      discard_changes: {equals: false, optional: true}
    otherwise: ask
    remember: false
    reason: Removing a worktree may destroy work for good.
  - id: coding-agent/housekeeping
    allow: [
      wait, tool_search, "clock.*", "goals.*", get_goal, create_goal, update_goal, update_plan, list_agent_models,
      request_user_input, request_user_input_async, send_message_to_user_async,
      ToolSearch, Skill, ListAgents, ReportFindings, ScheduleWakeup, "Cron*", TodoWrite, BashOutput, KillShell,
      TaskCreate, TaskUpdate, TaskGet, TaskList, TaskStop, TaskOutput, TeamCreate, TeamDelete,
      EnterWorktree, EnterPlanMode, ExitPlanMode, AskUserQuestion,
      update_topic, enter_plan_mode, exit_plan_mode, activate_skill, write_todos, ask_user, "tracker_*_task*",
      list_background_processes, read_background_output,
      todowrite, todoread, skill, question,
      $extra_tools, $imported_tools]

tests:
  - {call: Edit, with: {file_path: $project/src/app.py}, expect: allow}
  - {call: read, with: {filePath: /etc/hosts}, expect: ask}
  - {call: read_file, with: {file_path: .env}, expect: deny}
  - {call: write_file, with: {file_path: .git/hooks/pre-commit}, expect: ask}
  - {call: Write, with: {file_path: $callgate_files}, expect: deny}
  - {call: apply_patch, with: {input: "*** Begin Patch\n*** Delete File: ../a\n*** End Patch"}, expect: ask}
  - {call: Bash, with: {command: "cd src && git status && wc -l *.py > sizes.txt"}, expect: allow}
  - {call: Bash, with: {command: pytest -q}, expect: ask}
  - {call: Monitor, with: {command: "ls && rm -rf ~"}, expect: ask}
  - {call: exec_command, with: {cmd: cat hosts, workdir: /etc}, expect: ask}
  - {call: exec, with: {input: "text(1)"}, expect: ask}
  - {call: "hosted:web_search", with: {external_web_access: false}, expect: allow}
