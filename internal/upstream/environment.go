package upstream

import (
	"os"
	"strings"
)

// buildInheritedEnv returns the variables that a program needs to run and to reach
// the network. The rest of the gateway's environment holds its secrets.
func buildInheritedEnv() []string {
	names := []string{
		"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR",
		"APPDATA", "LOCALAPPDATA", "COMSPEC", "PATHEXT", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE",
		"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO",
		"NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NODE_USE_ENV_PROXY", "DENO_CERT", "DENO_TLS_CA_STORE",
		"PIP_CERT", "PIP_PROXY", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS",
	}
	for _, name := range []string{ // programs read these in either case
		"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY",
		"NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY", "NPM_CONFIG_NOPROXY", "NPM_CONFIG_CAFILE",
	} {
		names = append(names, name, strings.ToLower(name))
	}
	env := []string{} // nil would make os/exec pass the whole environment
	for _, name := range names {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
