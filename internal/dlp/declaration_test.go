package dlp

import (
	"fmt"
	"testing"
)

// labelledValues maps a key for each kind of detection to a value that is sensitive only under that key.
var labelledValues = map[string]string{
	"passport": "K1234567", "nino": "AB123456C", "cvv": "123", "ssn": "219099999", "phone": "2025550143",
	"password": "hunter2", "api_key": "Zx81mQp4Lr7T", "DB_PASS": "Tr0ub4dor!3",
}

func checkLabelledValues(t *testing.T, s *Stage, format string) {
	t.Helper()
	for key, value := range labelledValues {
		checkText(t, s, fmt.Sprintf(format, key, value), fmt.Sprintf(format, key, Marker))
	}
}

func TestStringAfterATypeAnnotationIsRedacted(t *testing.T) {
	s := newStage(t, "", "")
	for _, annotation := range []string{"str", "String?", "Optional[str]", "str | None", "string|null", "&str", "&'static str", "Option<String>"} {
		for _, spacing := range []string{`:%s="%%s"`, `: %s="%%s"`, `:%s= '%%s'`, `:%s ="%%s"`, ` : %s = "%%s"`, `:%s='%%s'`} {
			declaration := "%s" + fmt.Sprintf(spacing, annotation)
			checkLabelledValues(t, s, declaration)
			checkLabelledValues(t, s, "def connect(retries:int=3,"+declaration+",port:int=80):")
		}
	}
}

func TestValueBeforeAnEqualsSignIsRedacted(t *testing.T) {
	s := newStage(t, "", "")
	for _, format := range []string{"%s:%s = 3", "%s: %s =3", "%s: %s == 3", "%s: %s => ok", "%s = %s = 3", `%s: %s | user = "ann"`} {
		checkLabelledValues(t, s, format)
	}
}

func TestDeclarationsAreDistinguishedFromValues(t *testing.T) {
	s := newStage(t, "", "")
	for _, sample := range []string{
		`password: bytes = b"«hunter2»"`, `password: Union[str, None] = "«hunter2»"`, `password:pydantic.SecretStr="«hunter2»"`,
		`api_key:APIKey="«hunter2»"`, "cvv:int=«123»", "password: int = «123456»", "ssn: int = «219099999»",
		// A label before a type does not exempt a number.
		`order_id: str = "«4111111111111111»"`, "count: int = «13911452088»",
		// The equals sign is part of the value.
		`["password: «SGVsbG8=»", "next"]`, `log("password: «Summer=»" + suffix)`, "password: «Abc='d3f»", "password:«Abc=123456»",
		`curl -H 'X-Api-Key: «SwVhj2kPbybBips=»'"$SUFFIX" -d 'x'`, "password: «Dr9kgyoby» | Attempts = 3",
		// The name before the equals sign is the next key of a log line.
		`Login failed, invalid password: User="ann"`,
		`password:«BlueFalcon|Role=»"admin"`, `api_key: «Blue42Falcon|user=»"ann"`, `password:SecretStr|None="«hunter2»"`,
		// The initializer shows that the word is a type, unless the word is random.
		"const token: ERC20 = await connect()", "var password: String! = nil", `secret: Bytes20 = os.environ["SEED"]`,
		"if token: line2 = load()", "token: «Zx81mQp4Lr7T» = null",
		// Types, and literals that are not secrets
		"token: OAuth2Token = load()", "secret_key: Ed25519PrivateKey = generate()", "secret: bytes32 = empty", "token: TokenV2 = None",
		`def login(password: str="", token:str=''):`, "PASSWORD: Final = 10174", `cvv: attempts="123"`,
	} {
		text, expected := parseSample(sample)
		checkText(t, s, text, expected)
	}
}
