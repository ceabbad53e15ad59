package secretrule

import (
	"regexp"
	"strings"
)

// A tokenFormat is a token that contains a fixed marker. The fields before and after are the regular expressions of the
// text on each side of the marker.
type tokenFormat struct{ id, before, marker, after string }

const uuid = `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`

// formats lists the tokens that gitleaks lacks, or finds only after the provider's name.
var formats = []tokenFormat{
	// AI services
	{"anyscale-key", "", "esecret_", `[a-z0-9]{26}`},
	{"cerebras-key", "", "csk-", `[a-z0-9]{48}`},
	{"e2b-key", "", "e2b_", `[a-f0-9]{40}`},
	{"elevenlabs-key", "", "sk_", `[a-f0-9]{48}`},
	{"firecrawl-key", "", "fc-", `[a-f0-9]{32}`},
	{"fireworks-key", "", "fw_", `[A-Za-z0-9]{22,24}`},
	{"groq-key", "", "gsk_", `[A-Za-z0-9]{48,56}`},
	{"huggingface-token", "", "hf_", `[A-Za-z0-9]{34,40}`},
	{"jina-key", "", "jina_", `[\w-]{60}`},
	{"langsmith-key", "", "lsv2_", `(?:pt|sk)_[a-f0-9]{32}_[a-f0-9]{10}`},
	{"llamacloud-key", "", "llx-", `[A-Za-z0-9]{48}`},
	{"nvidia-key", "", "nvapi-", `[\w-]{60,70}`},
	{"pinecone-key", "", "pcsk_", `[A-Za-z0-9]{5,7}_[A-Za-z0-9]{60,66}`},
	{"replicate-token", "", "r8_", `[A-Za-z0-9]{37}`},
	{"runpod-key", "", "rpa_", `[A-Za-z0-9]{40,50}`},
	{"tavily-key", "", "tvly-", `(?:dev-|prod-)?[A-Za-z0-9]{32}`},
	{"together-key", "", "tgp_v1_", `[\w-]{43}`},
	{"wandb-key", "", "wandb_v1_", `\w{70,80}`},
	{"xai-key", "", "xai-", `[A-Za-z0-9]{80}`},
	// Clouds, hosting and databases
	{"aiven-password", "", "AVNS_", `[\w-]{19}`},
	{"azure-container-registry-key", `[A-Za-z0-9+/]{42}`, "+ACR", `[A-Za-z0-9+/]{6}`},
	{"azure-functions-key", `[\w-]{44}`, "AzFu", `[\w-]{6}==`},
	{"azure-service-bus-key", `[A-Za-z0-9+/]{33}`, "+ASb", `[A-Za-z0-9+/]{6}=`},
	{"azure-service-key", `[A-Za-z0-9]{52}`, "JQQJ99", `[A-Za-z0-9]{26}`},
	{"azure-storage-key", `[A-Za-z0-9+/]{76}`, "+ASt", `[A-Za-z0-9+/]{6}==`},
	{"cloudflare-account-token", "", "cfat_", `[A-Za-z0-9]{40,48}`},
	{"cloudflare-user-token", "", "cfut_", `[A-Za-z0-9]{40,48}`},
	{"cockroachdb-key", "", "CCDB1_", `[A-Za-z0-9]{22}_[A-Za-z0-9]{40}`},
	{"databricks-oauth-secret", "", "dose", `[a-f0-9]{32}`},
	{"deno-token", "", "ddp_", `[A-Za-z0-9]{36}`},
	{"firebase-server-key", `AAAA[\w-]{7}`, ":APA91b", `[\w-]{134}`},
	{"google-refresh-token", "", "1//0", `[\w-]{40,200}`},
	{"mongodb-service-account-secret", "", "mdb_sa_sk_", `[\w-]{30,60}`},
	{"neon-key", "", "napi_", `[a-z0-9]{64}`},
	{"netlify-token", "", "nfp_", `[A-Za-z0-9]{36}`},
	{"render-key", "", "rnd_", `[A-Za-z0-9]{28}`},
	{"supabase-access-token", "", "sbp_", `(?:oauth_|v0_)?[a-f0-9]{40}`},
	{"supabase-secret-key", "", "sb_secret_", `[\w-]{31,40}`},
	{"tailscale-key", "", "tskey-", `[a-z]{3,8}-[A-Za-z0-9]{10,20}-[A-Za-z0-9]{20,64}`},
	{"tencent-cloud-secret-id", "", "AKID", `[A-Za-z0-9]{32}`},
	{"vercel-blob-token", "", "vercel_blob_rw_", `[A-Za-z0-9]{16}_[A-Za-z0-9]{30}`},
	{"vercel-token", "", "vcp_", `[A-Za-z0-9]{50,60}`},
	{"volcengine-access-key", "", "AKLT", `[A-Za-z0-9]{40,44}`},
	{"xata-key", "", "xau_", `[A-Za-z0-9]{32,34}`},
	{"yandex-oauth-token", "", "y0_", `[\w-]{55,60}`},
	// Developer tools and monitoring
	{"apify-token", "", "apify_api_", `[A-Za-z0-9]{36}`},
	{"atlassian-access-token", "", "ATCTT3", `[\w=-]{150,250}`},
	{"axiom-token", "", "xaat-", uuid},
	{"bitbucket-app-password", "", "ATBB", `[A-Za-z0-9]{32}`},
	{"bitbucket-server-token", "", "BBDC-", `[A-Za-z0-9+/]{40,50}`},
	{"buildkite-token", "", "bkua_", `[a-f0-9]{40}`},
	{"circleci-personal-token", "", "CCIPAT_", `[A-Za-z0-9]{22}_[a-f0-9]{40}`},
	{"circleci-project-token", "", "CCIPRJ_", `[A-Za-z0-9]{22}_[a-f0-9]{40}`},
	{"crates-io-token", "", "cio", `[A-Za-z0-9]{32}`},
	{"docker-organization-token", "", "dckr_oat_", `[\w-]{32}`},
	{"docker-personal-token", "", "dckr_pat_", `[\w-]{27}`},
	{"doppler-cli-token", "", "dp.ct.", `[A-Za-z0-9]{40,44}`},
	{"doppler-service-account-token", "", "dp.sa.", `[A-Za-z0-9]{40,44}`},
	{"doppler-service-token", "", "dp.st.", `(?:[a-z0-9_-]{2,35}\.)?[A-Za-z0-9]{40,44}`},
	{"figma-token", "", "figd_", `[\w-]{40}`},
	{"honeycomb-ingest-key", "", "hcaik_", `[a-z0-9]{58}`},
	{"inngest-signing-key", "", "signkey-", `(?:prod|test|branch)-[a-f0-9]{64}`},
	{"linear-oauth-token", "", "lin_oauth_", `[A-Za-z0-9]{40,64}`},
	{"new-relic-license-key", `[a-z0-9]{6}[a-f0-9]{26}[A-Fa-f0-9]{4}`, "NRAL", ""},
	{"new-relic-user-key", "", "NRAK-", `[A-Z0-9]{27}`},
	{"nuget-key", "", "oy2", `[a-z0-9]{43}`},
	{"posthog-personal-key", "", "phx_", `[A-Za-z0-9]{43,52}`},
	{"prefect-service-key", "", "pnb_", `[A-Za-z0-9]{36}`},
	{"sonarqube-global-token", "", "sqa_", `[a-f0-9]{40}`},
	{"sonarqube-project-token", "", "sqp_", `[a-f0-9]{40}`},
	{"sonarqube-user-token", "", "squ_", `[a-f0-9]{40}`},
	{"sourcegraph-token", "", "sgp_", `(?:[a-f0-9]{16}_|local_)?[a-f0-9]{40}`},
	{"vault-recovery-token", "", "hvr.", `[\w-]{24,120}`},
	{"vault-service-token", "", "hvs.", `[\w-]{24,120}`},
	{"zuplo-key", "", "zpka_", `[a-f0-9]{32}_[a-f0-9]{8}`},
	// Payments, messaging and business software
	{"airtable-token", "", "pat", `[A-Za-z0-9]{14}\.[a-f0-9]{64}`},
	{"brevo-smtp-key", "", "xsmtpsib-", `[a-f0-9]{64}-[A-Za-z0-9]{16}`},
	{"checkout-sandbox-key", "", "sk_sbox_", `[a-z2-7]{26,27}`},
	{"contentful-token", "", "CFPAT-", `[\w-]{43}`},
	{"discord-webhook", `discord(?:app)?`, ".com/api/webhooks/", `\d{17,20}/[\w-]{60,70}`},
	{"dropbox-token", "", "sl.", `(?:u\.)?[\w-]{130,1000}[\w-]{0,900}`},
	{"hubspot-token-europe", "", "pat-eu1-", uuid},
	{"hubspot-token-north-america", "", "pat-na1-", uuid},
	{"mailchimp-key", `[a-f0-9]{32}`, "-us", `\d{1,2}`},
	{"mailersend-token", "", "mlsn.", `[a-f0-9]{64}`},
	{"mapbox-secret-token", "", "sk.eyJ", `[\w-]{40,200}\.[\w-]{22}`},
	{"mercado-pago-token", "", "APP_USR-", `\d{10,18}-\d{6}-[a-f0-9]{32}-\d{6,12}`},
	{"notion-legacy-token", "", "secret_", `[A-Za-z0-9]{43}`},
	{"paddle-key", `pdl_(?:live|sdbx)`, "_apikey_", `[a-z0-9]{26}_[A-Za-z0-9]{22}_[A-Za-z0-9]{3}`},
	{"pubnub-secret-key", "", "sec-c-", `[A-Za-z0-9]{48}`},
	{"resend-key", "", "re_", `[A-Za-z0-9]{8}_[A-Za-z0-9]{24}`},
	{"square-secret", "", "sq0csp-", `[\w-]{43}`},
	{"teams-webhook", "", "webhook.office.com/webhookb2/", uuid + `@` + uuid + `/IncomingWebhook/[a-f0-9]{32}/[\w/-]{36,90}`},
	{"telegram-bot-token", `\d{8,10}`, ":AA", `[\w-]{33}`},
	{"xendit-key", "", "xnd_", `(?:production|development)_[A-Za-z0-9]{40,80}`},
	{"zapier-webhook", "", "hooks.zapier.com/hooks/catch/", `\d{5,10}/[a-z0-9]{6,8}`},
	{"zoho-token", "", "1000.", `[a-f0-9]{32}\.[a-f0-9]{32}`},
}

// minFormatEntropy rejects placeholders that repeat a few characters.
const minFormatEntropy = 3

func buildFormatRules() []*Rule {
	rules := make([]*Rule, len(formats))
	for i, f := range formats {
		boundary := ""
		if f.before == "" {
			boundary = `\b`
		}
		rules[i] = &Rule{
			ID:         f.id,
			Expression: boundary + `(` + f.before + regexp.QuoteMeta(f.marker) + f.after + `)(?:[^\w+-]|$)`,
			keywords:   []string{strings.ToLower(f.marker)},
			minEntropy: minFormatEntropy,
		}
	}
	return rules
}
