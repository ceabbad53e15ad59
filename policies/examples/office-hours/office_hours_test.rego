package guardian.rules.office_hours_test

import data.guardian.rules.office_hours

count_denials(when, roles) := count(found) if {
	request := {"server": "production", "method": "tools/call", "user": {"roles": roles}}
	now := time.parse_rfc3339_ns(when)
	found := office_hours.deny with input as request with time.now_ns as now
}

test_weekday_afternoon_is_allowed if count_denials("2027-01-04T17:59:59+01:00", []) == 0

test_evening_is_denied if count_denials("2027-01-04T18:00:00+01:00", []) == 1

test_weekend_is_denied if count_denials("2027-01-03T12:00:00+01:00", []) == 1

test_on_call_role_is_exempt if count_denials("2027-01-03T12:00:00+01:00", ["on-call"]) == 0
