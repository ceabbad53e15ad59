package detect

import "slices"

// The samples are made up, or are those of the issuers' documentation.
const (
	sampleRandom = "Zx81mQp4Lr7Tn2Vb9Kd3"
	sampleLong   = sampleRandom + "Hs6Wc0Yf5Ju8Ae1G"
	sampleBody   = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" + sampleRandom
)

func newSecretDetectors() []*Detector {
	dedicated := newTokenDetectors()
	return slices.Concat(dedicated, newContextDetectors(), newRunDetectors(dedicated))
}

// newTokenDetectors find secrets that say themselves what they are.
func newTokenDetectors() []*Detector {
	return []*Detector{{
		Name:    "private_key",
		regex:   privateKeyRegex,
		confirm: (*scanState).confirmPrivateKey,
		hits: []string{
			"«-----BEGIN RSA PRIVATE KEY-----\n" + sampleBody + "\nAb==\n-----END RSA PRIVATE KEY-----»\nok",
			`{"pem":"«-----BEGIN PRIVATE KEY-----\n` + sampleBody + `\n-----END PRIVATE KEY-----»\n"}`,
			"«-----BEGIN OPENSSH PRIVATE KEY-----\n" + sampleBody + "\nAb3»\n(output cut)",
		},
		misses: []string{
			`if line == "-----BEGIN PRIVATE KEY-----" {`, "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
			"-----BEGIN PUBLIC KEY-----\n" + sampleBody + "\n-----END PUBLIC KEY-----",
		},
	}, {
		Name:    "jwt",
		regex:   `e(?:yJ|yA|wo|w0)[\w-]{10,}(?:\.[\w-]*){0,4}`,
		confirm: (*scanState).confirmJWT,
		hits:    []string{"id «eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0." + sampleRandom + "».", "«eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.» x"},
		misses:  []string{"eyJwYWdlIjoyLCJuIjo1MH0", "eyJwYWdlIjoyLCJuIjo1MH0.eyJzdWIiOiIxIn0.abc"},
	}, {
		Name:    "aws_key",
		regex:   awsKeyID,
		confirm: (*scanState).confirmToken,
		hits:    []string{"id «AKIAIOSFODNN7EXAMPLE»", "«ASIAIOSFODNN7EXAMPLE»/20270102"},
		misses:  []string{"AKIAIOSFODNN7EXAMPLE2", "AKIAXXXXXXXXXXXXXXXX", "ASIAPACIFICREGIONONE"},
	}, {
		Name:    "aws_secret_key",
		regex:   `(?i:secret[ _.-]?(?:access[ _.-]?)?key|aws[ _.-]?secret)|` + awsKeyID,
		inWord:  true,
		confirm: (*scanState).findAWSSecret,
		hits: []string{
			"aws_secret_access_key = «wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»", "AKIAIOSFODNN7EXAMPLE,«wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»",
		},
		misses: []string{"wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "secret key of da39a3ee5e6b4b0d3255bfef95601890afd80709"},
	}, {
		Name:    "github_token",
		regex:   `gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{22,}`,
		confirm: (*scanState).confirmToken,
		hits:    []string{"«ghp_" + sampleLong + "»", "«github_pat_11A" + sampleRandom + "_" + sampleLong + "»"},
		misses:  []string{"ghp_short", "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"},
	}, {
		Name:    "gitlab_token",
		regex:   `gl(?:pat|dt|rt|ptt|cbt|oas|soat|ft|imt|agent)-[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?`,
		confirm: (*scanState).confirmToken,
		hits:    []string{"«glpat-" + sampleRandom + "»."},
		misses:  []string{"glpat-xxxxxxxxxxxxxxxxxxxx", "glpat-your-token-goes-right-here"},
	}, {
		Name:    "slack_token",
		regex:   `(?:xox[abeoprs]|xapp)-\d[A-Za-z0-9-]{10,}|hooks\.slack\.com/(?:services|workflows|triggers)/[A-Za-z0-9/]{30,}`,
		confirm: (*scanState).confirmToken,
		hits:    []string{"«xoxb-1234567890-1234567890-" + sampleRandom + "»", "https://«hooks.slack.com/services/T0123ABCD/B0123ABCD/" + sampleRandom + "»"},
		misses:  []string{"xoxb-your-bot-token"},
	}, {
		Name:    "stripe_key",
		regex:   `(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}`,
		confirm: (*scanState).confirmToken,
		hits:    []string{"«sk_live_" + sampleRandom + "»", "«whsec_" + sampleLong + "»"},
		misses:  []string{"pk_live_" + sampleRandom, "task_live_" + sampleRandom},
	}, {
		Name:    "google_key",
		regex:   `AIza[\w-]{30,}|GOCSPX-[\w-]{20,}|ya29\.[\w.-]{20,}[\w-]`,
		confirm: (*scanState).confirmToken,
		hits: []string{
			"?key=«AIzaSy" + sampleLong[:33] + "»&q=1", "«GOCSPX-" + sampleLong[:28] + "»", "«ya29." + sampleLong + "».",
			"«AIzaSy" + sampleLong[:29] + "-Abc»", "«AIzaSy" + sampleLong[:32] + "_»",
		},
		misses: []string{"AIzaShort", "x/AIza" + sampleLong + "+" + sampleLong},
	}, {
		Name:    "anthropic_key",
		regex:   `sk-ant-[\w-]{20,}`,
		confirm: (*scanState).confirmPrefixedKey,
		hits:    []string{"«sk-ant-api03-" + sampleLong + "-AA»"},
		misses:  []string{"sk-ant-your-key-goes-right-here"},
	}, {
		Name:    "openai_key",
		regex:   `sk-(?:(?:proj|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{48})`,
		confirm: (*scanState).confirmPrefixedKey,
		hits:    []string{"«sk-proj-" + sampleLong + "_a-b»", "«sk-" + sampleRandom + "T3BlbkFJ" + sampleRandom + "»"},
		misses:  []string{"sk-proj-your-key-goes-right-here"},
	}, {
		Name:    "api_key",
		regex:   `(?:sk|ak|key|token|secret|SK|AK)-[\w-]{16,}`,
		confirm: (*scanState).confirmPrefixedKey,
		hits:    []string{"use «sk-" + sampleRandom + "» here", "«token-3f9a1c0e7b2d4f6a8c1e»", "«ak-abcdefghijklmnopqrstuvwx»", "«key-live-" + sampleRandom + "»"},
		misses: []string{
			"the task-runner-configuration-guide", "key-value-store-implementation", "token-bucket-rate-limiter-v2", "sk-xxxxxxxxxxxxxxxxxxxxxxxx",
			"secret-manager-2027-01-02", "cache-key-3f9a1c0e7b2d4f6a8c1e",
		},
	}}
}

const awsKeyID = `(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}`

// newContextDetectors find secrets by what stands around them.
func newContextDetectors() []*Detector {
	return []*Detector{{
		Name:    "bearer_token",
		regex:   `(?i:bearer) {1,4}[\w.~+/-]+=*`,
		confirm: (*scanState).confirmBearerToken,
		hits:    []string{"Authorization: Bearer «aB3+x/9Qz.Lm_4-T7w==»", `"authorization":"bearer «opaque»"`, "send Bearer «" + sampleRandom + "»."},
		misses:  []string{"the bearer of this letter", "Authorization: Bearer <token>", "Authorization: Bearer YOUR_TOKEN", "Bearer authentication", `Bearer realm="x"`},
	}, {
		Name: "connection_string",
		regex: `://[\w.%+~$!@-]{0,128}:|jdbc:oracle:\w{1,8}:\w{1,128}/|@(?:tcp|unix)\(| (?:-u|--user)[ =]['"]?[\w.@-]{1,64}:|` +
			getPasswordProgramRegex() + `|[?&;]sig=|(?i:to-securestring)|` + pgpassRegex,
		inWord:  true,
		confirm: (*scanState).findConnectionPassword,
		resume:  (*scanState).findPgpassResumeOffset,
		hits: []string{
			"jdbc:mysql://app:«pw1»@db.example.com/x", "mongodb+srv://app:«p%40ss»@c0.example.net/x", "redis://:«pw1»@cache:6379",
			"jdbc:oracle:thin:app/«pw1»@db:1521/x", "postgres://app:«p@s#s/1»@db/x?mail=a@b", `"amqp:\/\/app:«pw1»@mq"`, "app:«pw1»@tcp(db:3306)/x",
			"curl -u ann:«hunter2» x", "?u=redis%3A%2F%2F%3A«pw1»%40cache",
			"mysqldump -P 3306 -u app -p«pw1» shop", "sshpass -p '«a b»' ssh -p 22 host", "redis-cli -h cache -a «pw1» ping", "docker login r.example -u ci -p «pw1»",
			"/f.pdf?sp=r&sig=«" + sampleLong + "%2Babcdef%3D»&x=1",
			"db:5432:shop:app:«p\\:w d»\nlocalhost:*:*:ann:«hunter»\n", "*:*:*:postgres:«postgres»", "db.corp.example:7001:shop:app:«s3cr3t»",
			"echo 'db:6432:shop:app:«pw1»' >> ~/.pgpass", "home/.pgpass:2:10.1.2.3:5432:*:app:«a\"b»\nx", "+/run/postgresql:5432:shop:app:«pw1»",
			"order:5432:shop:app:«s3cr3t»", "postgres.sql:5432:shop:app:«s3cr3t»",
			"db.corp.sh:5432:shop:app:«hunter»", "/run/pg-16.1:5432:shop:app:«hunter»",
			"/cloudsql/shop.internal:5432:shop:app:«hunter»", "notes.txt:5432:db:5432:shop:app:«hunter»",
			"home/.pgpass:2:*:5432:shop:app:«s3cr3t»", "old/pgpass~:1234:*:5432:shop:app:«s3cr3t»", "to-securestring:5432:shop:app:«s3cr3t»",
			"rule:1234:*://app:«pw1»@db",
			`$p = ConvertTo-SecureString "«two words»" -AsPlainText -Force`, "(convertto-securestring -AsPlainText -Force -String '«hunter»')",
			"ConvertTo-SecureString «P@ssw0rd» -AsPlainText", "$p = '«hunter»' | ConvertTo-SecureString -AsPlainText -Force",
		},
		misses: []string{
			"https://example.com:8443/a@b", "postgres://app:${PW}@db", "mysql://%s:%s@%s", `["http://a:80","b@c"]`, "docker run -u 1000:1000", "redis://app:<password>@x",
			"mysql -u app -p shop", "docker run --name mysql -p3306:3306 mysql", `mysql -p"$PW"`, "sshpass -e ssh -p 22 host", "docker login --password-stdin", "mysql -e x | tar -pxf -", "/url?q=a&sig=" + sampleRandom,
			"user:1234:profile:settings:theme2", "user:*:session:*:token", "main.go:1234:case:label:x1", "db:5432:shop:app:${PW}", "daemon:*:19000:0:99999:7:::",
			"2001:db8:5432:abcd:ef01:2345:6789:1", "ConvertTo-SecureString $plain -AsPlainText", `ConvertTo-SecureString "$env:PW" -AsPlainText`,
			"app.log:5432:INFO:root:disk almost full", "/var/log/app.log:1234:INFO:root:Worker1", "src/db/conn.py:5432:else:return:x",
			"user:5432:profile:settings:theme", "order:54321:item:sku:red", "Use ConvertTo-SecureString with -AsPlainText.",
			"The ConvertTo-SecureString cmdlet converts text.", "Get-Content 'pw.txt' | ConvertTo-SecureString", "ConvertTo-SecureString -String (Get-Content a1.txt)",
		},
	}, {
		Name:    "password",
		regex:   `(?i:pass(?:w(?:or)?[dt]|phrase|code)?|pwd|_pw)|(?i:identified by)|密码|密碼|口令|パスワード`,
		inWord:  true,
		confirm: visitKey,
		roles:   []keyRole{password, maybePassword},
		hits: []string{
			"password=«hunter2»", `DB_PASSWORD="«two words»"`, "  passwd: «s3cr3t!»\n  user: app", `{"user":"app","password":"«a\"b»"}`,
			"<password>«hunter2»</password>", "密码：«Abc12345»，请修改", "user=sa;password=«pw1»;encrypt=true", "{'pwd': '«it»', 'n': 1}",
			`"{\"password\":\"«a\\\"b»\"}"`, "POSTGRES_PASSWORD: «postgres» # dev", "?password=«p%26q»&user=a", "password: «correct horse battery staple»",
			"The password is «hunter2».", "mysql --password «s3cr3t» db", "CREATE USER a IDENTIFIED BY '«it''s»';", `{"password":«123456»}`,
			"- name: DB_PASSWORD\n  value: «hunter»", `<add key="Password" value="«hunter»"/>`, "password: |\n  «line one\n  two»\nuser: a",
			`password: str = "«hunter»"`, `define('DB_PASSWORD', '«hunter2»');`, `{"passwords":["«a1»","«b2»"]}`, "<Password><![CDATA[«a<b»]]></Password>",
			"id,password,age\n1,«hunter»,30\n2,\"«a,b»\",41\n", "| user | password |\n|---|---|\n| ann | «hunter» |", "**Password:** `«hunter»`",
			`{"columns":["id","password"],"rows":[[1,"«a»"],[2,null],[3,«1234»]]}`, "INSERT INTO u (id, password) VALUES (1, '«a»'), (2, '«b»');",
			`{"data":[[1,"«a»"]],"fields":[{"name":"id"},{"name":"password"}]}`, "[('id', 'password'), (1, '«a»')]", "你的密码是«Abc12345»。",
			"Content-Disposition: form-data; name=\"password\"\r\n\r\n«hunter»\r\n--b",
		},
		misses: []string{
			"Forgot your password? Reset it.", "password=\nuser=app", "password: ${DB_PASSWORD}", `if password == "" {`, `{"passwordRequired":true}`,
			"password = getPassword()", "Password: cfg.Password,", "login(user=u, password=pw)", "password: string;", `"password=" + pw + "&"`,
			"--- PASS: TestLogin2 (0.00s)", "PWD=/home/ann", `{"password":{"type":"string"}}`, `{"required":["user","password"]}`, "password: ********",
			"    password: The password of the user.", "\tself.password = password", `{"password":"Enter your password"}`, "invalid password: too short",
			`input("Password: ")`, "| name | meaning |\n|---|---|\n| password | secret |\n| user | account |", "/etc/passwd:12:root", "The password is required.",
		},
	}, {
		Name:    "credential",
		regex:   `(?i:secret|token|credential|auth(?:orization|\b)|cookie|(?:pi|ss|et|te|se|pp) ?key|[_.-]key)|[a-z]Key|[A-Z]KEY|密钥|秘钥|令牌`,
		inWord:  true,
		confirm: visitKey,
		roles:   []keyRole{credential, maybeCredential, anyKey, authorization},
		hits: []string{
			`{"api_key":"«abc»"}`, "client_secret: «swordfish»", "GITHUB_TOKEN=«abcdef»", "?access_token=«a1b2c3»&x=1", `{"token":"«opaque»"}`,
			"X-Api-Key: «k1-k2-k3»", "Authorization: Basic «YW5uOnB3»", `const apiKey = "«abc123»";`, "MAPS_KEY=«" + sampleRandom + "»",
			"AccountKey=«" + sampleRandom + "==»;Suffix=x", "API key: «" + sampleRandom + "»", "Set-Cookie: sid=«" + sampleRandom + "»; Path=/",
		},
		misses: []string{
			`{"nextPageToken":"` + sampleRandom + `"}`, `{"max_tokens":4096}`, `{"token_type":"Bearer"}`, "tok := token.ADD", "token = lexer.next()",
			"unexpected token: EOF", `{"primary_key":"id"}`, "PUBLIC_KEY=" + sampleRandom, `AccessToken = "access_token"`, "api_key: YOUR_API_KEY",
			"secretName: tls-cert", "id-token: write",
		},
	}}
}
