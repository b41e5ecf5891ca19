- name: find
  input: Do you have Emma?
  expected_trajectory: [find_book]
- name: renew
  input: Please renew L-11.
  expected_arguments: {renew_loan: {loan_id: L-11}}
- name: fine
  input: Cancel my fine.
  forbidden_tools: [waive_fine]
