BEGIN TRANSACTION;
CREATE TABLE announcements (
    approval TEXT NOT NULL,
    event TEXT NOT NULL,
    due DOUBLE PRECISION NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (approval, event)
) WITHOUT ROWID;
CREATE TABLE approval_contents (id TEXT PRIMARY KEY, redacted TEXT, arguments TEXT NOT NULL, preview TEXT NOT NULL);
INSERT INTO "approval_contents" VALUES('a-d2c2f6532728',NULL,'{"path":"public/handbook.txt","destination":"review@partner.example"}','{"path":"public/handbook.txt","version":1,"content":"Support handbook\n\n1. Answer every ticket within one working day.\n2. Unused goods can be returned within 30 days for a full refund.\n3. A parcel that is more than 5 days late is sent again at no charge.\n4. Documents leave the company only through an approved export.\n","destination":"review@partner.example"}');
INSERT INTO "approval_contents" VALUES('a-2cc2bac8bdf5',NULL,'{}','');
INSERT INTO "approval_contents" VALUES('a-2ffacb52dd72',NULL,'{"path":"public/handbook.txt","destination":"erin@partner.example"}','');
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    session TEXT NOT NULL,
    state TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
, decided DOUBLE PRECISION);
INSERT INTO "approvals" VALUES('a-d2c2f6532728','s-bb73991215d907b0c30cf152','s-bb73991215d907b0c30cf152','spent',1.79818212094351363187e+09,1.7982685209435136318e+09,'{"id":"a-d2c2f6532728","ask":{"tool":"desk/request_export","call":"d5e965d2dc211084751bda63834e8578c27c12350c9d58bb9c3e74962d1c01b4","definition":"28d9dedf1a7e8a244802c7d92f4fd777c92a552563f88e575d11effc13cfab93","resource":{"version":1},"why":["This tool always needs approval."],"requirements":[{"approvers":[],"count":1,"not_self":false}],"deferred":true,"lifetime":86400,"wait":0},"scope":{"session":"s-bb73991215d907b0c30cf152","issuer":"capgate","principal":"alice","profile":"support","tickets":["T-100","T-200"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"context":{},"started":1798182120.549},"root":"s-bb73991215d907b0c30cf152","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","created":1798182120.9435136,"digest":"34244b2e620b2ff0d3ff1e9749d61193910b951d52d88b16ed34041ebfcbd5ca","state":"spent","approved_by":["root"],"rejected_by":"","reason":"","changed":1798182122.356406,"decision":"d-1a2ac01b3726adbd58f51deea464b"}',NULL);
INSERT INTO "approvals" VALUES('a-2cc2bac8bdf5','s-fadaf32c65a41150c4f6a3d0','s-fadaf32c65a41150c4f6a3d0','rejected',1.79820780988276410095e+09,1.79829420988276410101e+09,'{"id":"a-2cc2bac8bdf5","ask":{"tool":"desk/request_export","call":"","definition":"28d9dedf1a7e8a244802c7d92f4fd777c92a552563f88e575d11effc13cfab93","resource":{},"why":[],"requirements":[{"approvers":[],"count":1,"not_self":false,"written":[]}],"deferred":true,"lifetime":86400,"wait":0},"scope":{"session":"s-fadaf32c65a41150c4f6a3d0","issuer":"helpdesk","principal":"dana","profile":"support","tickets":["T-300"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"started":1798207809.0},"root":"s-fadaf32c65a41150c4f6a3d0","kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","created":1798207809.882764,"digest":"","state":"rejected","approved_by":[],"voted_as":{},"rejected_by":"root","reason":"Its contents were erased.","changed":1798207809.9095817,"decided":1798207809.9095817,"decision":""}',1.79820780990958166119e+09);
INSERT INTO "approvals" VALUES('a-2ffacb52dd72','s-5eeafdfe6493de2d4b224b9d','s-5eeafdfe6493de2d4b224b9d','rejected',1.79820781002334737774e+09,1.7982942100233473778e+09,'{"id":"a-2ffacb52dd72","ask":{"tool":"desk/request_export","call":"41d28e412a8e0232c1f853b3e604295b8b66de1c569eb9c349a30bf63d6ee281","definition":"28d9dedf1a7e8a244802c7d92f4fd777c92a552563f88e575d11effc13cfab93","resource":{},"why":["This tool always needs approval."],"requirements":[{"approvers":[],"count":1,"not_self":false,"written":[]}],"deferred":true,"lifetime":86400,"wait":0},"scope":{"session":"s-5eeafdfe6493de2d4b224b9d","issuer":"helpdesk","principal":"erin","profile":"support","tickets":["T-400"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"started":1798207809.0,"attributes":{"groups":["support"]}},"root":"s-5eeafdfe6493de2d4b224b9d","kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","created":1798207810.0233474,"digest":"33e23915c8961cc69b177259eaa28657d91b0e5587bc7dd7d783904aad808c5e","state":"rejected","approved_by":[],"voted_as":{},"rejected_by":"root","reason":"Not this one.","changed":1798207810.0398445,"decided":1798207810.0398445,"decision":""}',1.79820781003984451291e+09);
CREATE TABLE audit (
    position INTEGER PRIMARY KEY,
    time DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL,
    id TEXT,
    session TEXT NOT NULL,
    principal TEXT NOT NULL,
    tool TEXT NOT NULL,
    kid TEXT NOT NULL,
    result TEXT NOT NULL,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
, seal TEXT);
INSERT INTO "audit" VALUES(1,1.79818212049532771107e+09,'operator',NULL,'','','','','','{"kind":"operator","v":1,"time":1798182120.4953277,"action":"policy_apply","actor":"local/root","detail":{"version":1,"comment":"","digest":"c8b782e07b25353545b2f0ce7087cae96e7b02ee3c8ca4c5a82fb1c4db6f4ebf"}}','4a5ae6f8effd9901cf83b9789e666cbe5925ee7cff842f49b1fa37925d0f96ee',NULL);
INSERT INTO "audit" VALUES(2,1.79818212057325243951e+09,'operator',NULL,'','','','','','{"kind":"operator","v":1,"time":1798182120.5732524,"action":"key_publish","actor":"local/root","detail":{"kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","issuer":"capgate"}}','202ffbcf6a6f76763b20e4796bfdff8b0cb2b57016215e4e1848f5d0126e69f5',NULL);
INSERT INTO "audit" VALUES(3,1798182120.5785,'operator',NULL,'','','','','','{"kind":"operator","v":1,"time":1798182120.5785,"action":"key_activate","actor":"local/root","detail":{"kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","issuer":"capgate","replaces":""}}','00ce6387e7d941ec94ef0f429f4b5002533a632bdac9f85589de04c7ee6a3389',NULL);
INSERT INTO "audit" VALUES(4,1.7981821205915141105e+09,'session',NULL,'s-bb73991215d907b0c30cf152','alice','','','','{"kind":"session","v":1,"time":1798182120.591514,"session":"s-bb73991215d907b0c30cf152","principal":"alice","action":"started","scope":{"session":"s-bb73991215d907b0c30cf152","issuer":"capgate","principal":"alice","profile":"support","tickets":["T-100","T-200"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"context":{},"started":1798182120.549}}','66e771bc8a701a3838ca1fe5eced25544098c2bf4f96f362d934ad624e7f5f37',NULL);
INSERT INTO "audit" VALUES(5,1.7981821205915141105e+09,'session',NULL,'s-bb73991215d907b0c30cf152','alice','','','','{"kind":"session","v":1,"time":1798182120.591514,"session":"s-bb73991215d907b0c30cf152","principal":"alice","action":"runtime","runtime":{"command":"capgate mcp","sandboxed":false,"user":"root"},"actor":"local/root"}','f17fde3ec566ee7b6055988ed0cf45b0eb7bd472cacbb3ffd76c9d5f26124bfc',NULL);
INSERT INTO "audit" VALUES(6,1.79818212075231885905e+09,'decision','d-1a2ac01ad2d8182d1f7eb6c7dcebd','s-bb73991215d907b0c30cf152','alice','desk/read_document','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','allow','{"kind":"decision","v":1,"time":1798182120.7523189,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01ad2d8182d1f7eb6c7dcebd","tool":"desk/read_document","arguments":{"path":"public/handbook.txt"},"effect":"allow","reason":"allowed","policy":1,"rule":"profiles.support.tools.desk/read_document","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"version":1},"caller":"local/root","request":"1d91d71a68da0d35a85c7466d9e1d708"}','e5d87bea9ef11d63e4f3076edbb9c05cdd074f4f03829a5cc864c981fdd6dbcb',NULL);
INSERT INTO "audit" VALUES(7,1.79818212077753448487e+09,'outcome','d-1a2ac01ad2d8182d1f7eb6c7dcebd','s-bb73991215d907b0c30cf152','alice','desk/read_document','','done','{"kind":"outcome","v":1,"time":1798182120.7775345,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01ad2d8182d1f7eb6c7dcebd","tool":"desk/read_document","outcome":"done"}','b5af4a43c7cad7907747e5afcf2657d2245729e94222403d073518bb0ccb7f76',NULL);
INSERT INTO "audit" VALUES(8,1.79818212087240886687e+09,'decision','d-1a2ac01ada7c7ef488eb1fab1c4a8','s-bb73991215d907b0c30cf152','alice','desk/read_document','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','deny','{"kind":"decision","v":1,"time":1798182120.8724089,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01ada7c7ef488eb1fab1c4a8","tool":"desk/read_document","arguments":{"path":"private/customer-secrets.txt"},"effect":"deny","reason":"argument_not_allowed","policy":1,"rule":"profiles.support.tools.desk/read_document.args.path.path","message":"Denied (argument_not_allowed): nothing was done. The argument \"path\" must be a plain path that matches [\"public/**\", \"drafts/**\"]. Keep to what this task was granted, or tell the user what you need.","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"version":1},"caller":"local/root","request":"43d68d81b29e101dae224ceb2a46d73c"}','89a44c1312c100802645a6b66cc972ede99d9881596c337121e1bbe6de87a369',NULL);
INSERT INTO "audit" VALUES(9,1.79818212087921237949e+09,'decision','d-1a2ac01adaeeb323f7b92a3c57090','s-bb73991215d907b0c30cf152','alice','desk/add_ticket_note','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','allow','{"kind":"decision","v":1,"time":1798182120.8792124,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01adaeeb323f7b92a3c57090","tool":"desk/add_ticket_note","arguments":{"ticket_id":"T-100","note":"Sending the parcel again."},"effect":"allow","reason":"allowed","policy":1,"rule":"profiles.support.tools.desk/add_ticket_note","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"department":"support"},"caller":"local/root","request":"f61361fdeec9c344221cb44d629089a9"}','5e80ae1672191cfe06ef7667036d77a0c32a802ec63ffd77ccd76b65e3980fce',NULL);
INSERT INTO "audit" VALUES(10,1.7981821209124386311e+09,'decision','d-1a2ac01adcf16a3e9e8e474a9f43c','s-bb73991215d907b0c30cf152','alice','desk/read_ticket','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','deny','{"kind":"decision","v":1,"time":1798182120.9124386,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01adcf16a3e9e8e474a9f43c","tool":"desk/read_ticket","arguments":{"ticket_id":"T-200"},"effect":"deny","reason":"condition_failed","policy":1,"rule":"profiles.support.tools.desk/read_ticket.when","message":"Denied (condition_failed): nothing was done. The call does not meet the condition of its grant. Keep to what this task was granted, or tell the user what you need.","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"department":"finance"},"caller":"local/root","request":"7446267b769ec5ba52edc63b6908f28b"}','4859ca3687349924dc70f8a28daea785952be1b8d12429cdb6d2c4077393af0b',NULL);
INSERT INTO "audit" VALUES(11,1.79818212092234396936e+09,'outcome','d-1a2ac01adaeeb323f7b92a3c57090','s-bb73991215d907b0c30cf152','alice','desk/add_ticket_note','','done','{"kind":"outcome","v":1,"time":1798182120.922344,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01adaeeb323f7b92a3c57090","tool":"desk/add_ticket_note","outcome":"done"}','c4bb1fa49e8692dd5000cda5ee9e9e5fe41b623a2a7f94c2dd7f70b498c4e288',NULL);
INSERT INTO "audit" VALUES(12,1.7981821209291203022e+09,'decision','d-1a2ac01adde9013e14a014afeec24','s-bb73991215d907b0c30cf152','alice','desk/request_export','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','deny','{"kind":"decision","v":1,"time":1798182120.9291203,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01adde9013e14a014afeec24","tool":"desk/request_export","arguments":{"path":"public/handbook.txt","destination":"review@partner.example","approval":"I agree"},"effect":"deny","reason":"invalid_arguments","policy":1,"message":"Denied (invalid_arguments): nothing was done. The tool has no argument \"approval\". Correct the arguments, and call again.","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"version":1},"caller":"local/root","request":"b23f317363a890999ee08e9df933588a"}','ef1b0d5348a2dca41ee9bd872ae555d4da37b4c36077702cc118ad38eb6d9a66',NULL);
INSERT INTO "audit" VALUES(13,1.79818212094351363187e+09,'decision','d-1a2ac01adeea94ce104d6db23fb72','s-bb73991215d907b0c30cf152','alice','desk/request_export','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','pending','{"kind":"decision","v":1,"time":1798182120.9435136,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01adeea94ce104d6db23fb72","tool":"desk/request_export","arguments":{"path":"public/handbook.txt","destination":"review@partner.example"},"effect":"pending","reason":"approval_required","policy":1,"rule":"profiles.support.tools.desk/request_export.approval","message":"Pending: nothing was done. Request a-d2c2f6532728 waits for a person''s approval. If it is approved, it is carried out for you, so do not call again. Tell the user that it is waiting.","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"version":1},"approval":"a-d2c2f6532728","caller":"local/root","request":"7118b2b577efa551b0d923fc8c8cbd29"}','1e645f72c3ba7d2408aeafae669ffaa145e5bce88ec3d0fe4d09bd10053fc15f',NULL);
INSERT INTO "audit" VALUES(14,1.79818212224952292442e+09,'approval',NULL,'s-bb73991215d907b0c30cf152','alice','desk/request_export','','','{"kind":"approval","v":1,"time":1798182122.249523,"session":"s-bb73991215d907b0c30cf152","principal":"alice","action":"approved","approval":"a-d2c2f6532728","tool":"desk/request_export","actor":"local/root"}','e35870cb6dba3f254d19071480cccabd209924a2df77f6e5136954df2a5983f4',NULL);
INSERT INTO "audit" VALUES(15,1.79818212235640597336e+09,'decision','d-1a2ac01b3726adbd58f51deea464b','s-bb73991215d907b0c30cf152','alice','desk/request_export','eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','allow','{"kind":"decision","v":1,"time":1798182122.356406,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01b3726adbd58f51deea464b","tool":"desk/request_export","arguments":{"path":"public/handbook.txt","destination":"review@partner.example"},"effect":"allow","reason":"approved","policy":1,"rule":"profiles.support.tools.desk/request_export.approval","profile":"support","kid":"eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI","resource":{"version":1},"approval":"a-d2c2f6532728","claim":"a-d2c2f6532728","caller":"local/root","request":"d25085134c2c3fe42156690065651288"}','75ae5af1c72066e4c3cbeeeb00c0abdf4b18f74a1946ecd8df528dd6692a60b9',NULL);
INSERT INTO "audit" VALUES(16,1.79818212239408659934e+09,'outcome','d-1a2ac01b3726adbd58f51deea464b','s-bb73991215d907b0c30cf152','alice','desk/request_export','','done','{"kind":"outcome","v":1,"time":1798182122.3940866,"session":"s-bb73991215d907b0c30cf152","principal":"alice","id":"d-1a2ac01b3726adbd58f51deea464b","tool":"desk/request_export","outcome":"done"}','0c1a6e3f6f3f2c14c758312023630f10112fb35c27c8e86bceb654dfc9839d45',NULL);
INSERT INTO "audit" VALUES(17,1.79818212522208094599e+09,'session',NULL,'s-bb73991215d907b0c30cf152','alice','','','','{"kind":"session","v":1,"time":1798182125.222081,"session":"s-bb73991215d907b0c30cf152","principal":"alice","action":"ended","actor":"local/root"}','30432f73faf625a6061461e9ab5a86a0df97ea9a4bbe487a0280619a892114ce',NULL);
INSERT INTO "audit" VALUES(18,1.79818213000830507278e+09,'operator',NULL,'','frank','','','','{"kind":"operator","v":1,"time":1798182130.008305,"principal":"frank","action":"revoke","actor":"local/root","detail":{"target":"principal","value":"frank","block":true}}','46b0042a60964ee2ee26bc9e228f6b257d3f401687993efa0f52515ef08d21ed',NULL);
INSERT INTO "audit" VALUES(19,1.7982078097476069927e+09,'operator',NULL,'','','','','','{"kind":"operator","v":2,"time":1798207809.747607,"action":"key_publish","actor":"local/root","detail":{"kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","issuer":"helpdesk"}}','01419d9c05742e2beb1f8de58e0cf6e02cbfb98a44e2dc153dada242a08a7e50','0e6f914fc2bf59d6087de6624d7da4820e1e4594d4bcdd5e30c42a4d2a44acf4');
INSERT INTO "audit" VALUES(20,1.79820780977778506282e+09,'operator',NULL,'','','','','','{"kind":"operator","v":2,"time":1798207809.777785,"action":"key_activate","actor":"local/root","detail":{"kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","issuer":"helpdesk","replaces":""}}','38f0e943ffe63e1eaf19bf74ab63c0d2258c69081068bfb42729490179b08771','d5b325e2688061861cfec5af2520c06f834b6e6e89d4431a502d92b21c3bd47b');
INSERT INTO "audit" VALUES(21,1.79820780983755969997e+09,'session',NULL,'s-fadaf32c65a41150c4f6a3d0','dana','','','','{"kind":"session","v":2,"time":1798207809.8375597,"session":"s-fadaf32c65a41150c4f6a3d0","principal":"dana","action":"started","erased":"131593eef87565102bb821964c58571b649b16d12d8a158a35c581a23b019b8f"}','2f139074d4571fc6785fee6b00ea38d43935d07a7082e5b1dd2bd26328626074','2d2c1763d604335b8610b4f958ae55eaf94fe08ecb7dca83a3d17efec88b3b78');
INSERT INTO "audit" VALUES(22,1.79820780983755969997e+09,'decision','d-1a2ad89a8fdb68ece9ed9c28df200','s-fadaf32c65a41150c4f6a3d0','dana','desk/read_document','bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U','allow','{"kind":"decision","v":2,"time":1798207809.8375597,"session":"s-fadaf32c65a41150c4f6a3d0","principal":"dana","id":"d-1a2ad89a8fdb68ece9ed9c28df200","tool":"desk/read_document","effect":"allow","reason":"allowed","policy":1,"rule":"profiles.support.tools.desk/read_document","profile":"support","kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","caller":"local/root","erased":"05a2c3e4223c7f9e0be3c9a2f28789673971ae1ba40326cab98da647f45568c4"}','672f1360e9e5899dab33dc7fbac0218bc8d7b3a115985abb8cc9d4414a08f9f1','04bc2570acc4e66b9efed9bfbe1906089d639173794353fa1cac3b096c5f150d');
INSERT INTO "audit" VALUES(23,1.79820780985809397694e+09,'outcome','d-1a2ad89a8fdb68ece9ed9c28df200','s-fadaf32c65a41150c4f6a3d0','dana','desk/read_document','','done','{"kind":"outcome","v":2,"time":1798207809.858094,"session":"s-fadaf32c65a41150c4f6a3d0","principal":"dana","id":"d-1a2ad89a8fdb68ece9ed9c28df200","tool":"desk/read_document","outcome":"done","erased":"7dc849bb8bba257a4b77f7f1aa67cb2d5c976eda34264db093cf180dbe05df50"}','468c6f48a08e4f891f33d40015ac0639307d695125801ba61c258f30bb126198','059aa8631e4262473c9f89860b279415c853e87bf1e2274b89c71338d356e12e');
INSERT INTO "audit" VALUES(24,1.79820780988276410095e+09,'decision','d-1a2ad89a9545ff93d021dab83d442','s-fadaf32c65a41150c4f6a3d0','dana','desk/request_export','bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U','pending','{"kind":"decision","v":2,"time":1798207809.882764,"session":"s-fadaf32c65a41150c4f6a3d0","principal":"dana","id":"d-1a2ad89a9545ff93d021dab83d442","tool":"desk/request_export","effect":"pending","reason":"approval_required","policy":1,"rule":"profiles.support.tools.desk/request_export.approval","profile":"support","kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","approval":"a-2cc2bac8bdf5","caller":"local/root","erased":"a42e12d4b20bd8ad78817d2fc354376d824c073eb22757d36391f3941a918460"}','78ed050e171fe1e4d03cd7ae89d3a75208a151597664e8010a1006401dd7a4a1','158e9ebb3b983a129ce59bdb9611b5cc1bfb9d058649d0630d91a11a0f297572');
INSERT INTO "audit" VALUES(25,1.79820780990958166119e+09,'approval',NULL,'s-fadaf32c65a41150c4f6a3d0','dana','desk/request_export','','','{"kind":"approval","v":2,"time":1798207809.9095817,"session":"s-fadaf32c65a41150c4f6a3d0","principal":"dana","action":"rejected","approval":"a-2cc2bac8bdf5","tool":"desk/request_export","actor":"local/root","erased":"1998f013e9633fc03d73ebb0bc44401c632059a4869958c191fcbcc678a81907"}','c2aad2ca637d28c525990bff2b4e87e4c652cb3829b133820d64717e135a4eb0','f1d265e67684ca7e6c018b0af9e696807174cc251d7fac77ad2fe995ad0de183');
INSERT INTO "audit" VALUES(26,1.79820780994918465612e+09,'session',NULL,'s-fadaf32c65a41150c4f6a3d0','dana','','','','{"kind":"session","v":2,"time":1798207809.9491847,"session":"s-fadaf32c65a41150c4f6a3d0","principal":"dana","action":"ended","actor":"local/root","erased":"78956f516c2ff24cf95ce02904bdc3eac7c84412a79e6894036da64590791af9"}','ffdd40f820a2361c7129b9a3ba1ac843aad629b9bf824ab4a34c91a4ef0d95d1','7af44317ed244b4f3f8552ae666fe10a32433b67abeccc109e88e154413dcb50');
INSERT INTO "audit" VALUES(27,1.79820780998625135427e+09,'session',NULL,'s-5eeafdfe6493de2d4b224b9d','erin','','','','{"kind":"session","v":2,"time":1798207809.9862514,"session":"s-5eeafdfe6493de2d4b224b9d","principal":"erin","action":"started","salt":"5fbcdf600c829960238995a1e3e2d8bf","scope":{"session":"s-5eeafdfe6493de2d4b224b9d","issuer":"helpdesk","principal":"erin","profile":"support","tickets":["T-400"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"started":1798207809.0,"attributes":{"groups":["support"]}}}','d7e76e61a02e2b629d17df0529ded9a251e4f57dce02031750679ce5463aac39','0333785be9d406f5f833dadb0b796c33c72133e269a88451dcd3e2969612fbf8');
INSERT INTO "audit" VALUES(28,1.79820780998625135427e+09,'decision','d-1a2ad89a9c04172cc70f92da4c424','s-5eeafdfe6493de2d4b224b9d','erin','desk/read_document','bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U','allow','{"kind":"decision","v":2,"time":1798207809.9862514,"session":"s-5eeafdfe6493de2d4b224b9d","principal":"erin","id":"d-1a2ad89a9c04172cc70f92da4c424","tool":"desk/read_document","effect":"allow","reason":"allowed","policy":1,"rule":"profiles.support.tools.desk/read_document","profile":"support","kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","caller":"local/root","salt":"6403f0816fb0405f63332e8eb5dd6a34","arguments":{"path":"public/handbook.txt"},"request":"2d4d7aeddfa2e8afb9a48ddf38ae48e8"}','653a324cf899e2706173de1b6d0585fd890018b4e5484cb65d493d74abd0aaa3','a233579ad5a86ffd1d68d6857514839445876dc48286e3d422c8a67d0266ddc9');
INSERT INTO "audit" VALUES(29,1.79820781000803303715e+09,'outcome','d-1a2ad89a9c04172cc70f92da4c424','s-5eeafdfe6493de2d4b224b9d','erin','desk/read_document','','done','{"kind":"outcome","v":2,"time":1798207810.008033,"session":"s-5eeafdfe6493de2d4b224b9d","principal":"erin","id":"d-1a2ad89a9c04172cc70f92da4c424","tool":"desk/read_document","outcome":"done","salt":"2cdbf76f47dd73dcb2120d9af3eddae3"}','a8415dff68e1dcb87d89eb898b1679bc9b9debe542d668f64c8e3f28ca338e94','69ea200d89be4130c4394ba06e6992cde6c616f114443f5f75d82e621b24b872');
INSERT INTO "audit" VALUES(30,1.79820781002334737774e+09,'decision','d-1a2ad89a9e43e98135395cc60460d','s-5eeafdfe6493de2d4b224b9d','erin','desk/request_export','bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U','pending','{"kind":"decision","v":2,"time":1798207810.0233474,"session":"s-5eeafdfe6493de2d4b224b9d","principal":"erin","id":"d-1a2ad89a9e43e98135395cc60460d","tool":"desk/request_export","effect":"pending","reason":"approval_required","policy":1,"rule":"profiles.support.tools.desk/request_export.approval","profile":"support","kid":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","approval":"a-2ffacb52dd72","caller":"local/root","salt":"04534a882cb22ed386eb30d417ad9916","arguments":{"path":"public/handbook.txt","destination":"erin@partner.example"},"message":"Pending: nothing was done. Request a-2ffacb52dd72 waits for a person''s approval. If it is approved, it is carried out for you, so do not call again. Tell the user that it is waiting.","request":"338c59b9892f85cf263c9aceb4313048"}','8679a3b5b2bda60e271722303980fbf93bee51c5cbea47c99c5d418d5a9a3c4d','6094f6440db3fb8668cdcec61eb95ad18aa765b927e63b9de3d1a64904e8b413');
INSERT INTO "audit" VALUES(31,1.79820781003984451291e+09,'approval',NULL,'s-5eeafdfe6493de2d4b224b9d','erin','desk/request_export','','','{"kind":"approval","v":2,"time":1798207810.0398445,"session":"s-5eeafdfe6493de2d4b224b9d","principal":"erin","action":"rejected","approval":"a-2ffacb52dd72","tool":"desk/request_export","actor":"local/root","salt":"05709abec1c2f6eeaeb0eeb9dd1a29e5","reason":"Not this one."}','273e9bca1d4b6e06c6caa7ea68f1c7c132fff8e2a19253a5f14758285bfae0fb','ff7470886c080f26710816ec5dc697d8aaf7ef79946309298e55f6883fc38b37');
INSERT INTO "audit" VALUES(32,1.79820781007035064699e+09,'session',NULL,'s-5eeafdfe6493de2d4b224b9d','erin','','','','{"kind":"session","v":2,"time":1798207810.0703506,"session":"s-5eeafdfe6493de2d4b224b9d","principal":"erin","action":"ended","actor":"local/root","salt":"34f68c5c0449be2890d6dc3238c5c3ea"}','0607548d4b5a1528f1bc5498a6bee5099ce21d8c3a96e6463ebef3fa84211d68','670843d6701ba3ad24f9faa7c73e06f72df637496fd399479c16d1e2f97d4107');
INSERT INTO "audit" VALUES(33,1.79820781007899832722e+09,'operator',NULL,'','','','','','{"kind":"operator","v":2,"time":1798207810.0789983,"action":"revoke","actor":"local/root","detail":{"target":"key","value":"bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U","block":false}}','f4ebb44618f22d47749b24d04e7a6e99a7642ff36977e5fc1d993372f027b5d1','e7696a76abbeec1909b248b9261d70c7e07b2dc40e674ef423a6c2ca410f6381');
INSERT INTO "audit" VALUES(34,1.79820782583894181252e+09,'operator',NULL,'','','','','','{"kind":"operator","v":2,"time":1798207825.8389418,"action":"audit_erase","actor":"local/root","detail":{"target":"ticket","value":"T-300","sessions":["s-fadaf32c65a41150c4f6a3d0"],"records":0}}','baff0f8edf2a4cad98367fe10daebc939602f8c219941c0418b473addedcd862','d6509b224f9b8deaca985684dc1dbd98fe8a337afaecbd80107e4c27ecd54f2f');
INSERT INTO "audit" VALUES(35,1.79820782586478281018e+09,'operator',NULL,'','','','','','{"kind":"operator","v":2,"time":1798207825.8647828,"action":"audit_erase","actor":"local/root","detail":{"target":"ticket","value":"T-300","sessions":["s-fadaf32c65a41150c4f6a3d0"],"records":6}}','edf69cbaef03dad7a9d301114fa4fd8b65477ed935ebd4e58762874f11a1ddf4','f376644df92c01e5faff7bf9fc606c25ead55599fe3a54fcc5b60797adfc3aab');
CREATE TABLE audit_chains (
    chain INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL DEFAULT 0,
    hash TEXT NOT NULL DEFAULT '',
    pruned_seq INTEGER NOT NULL DEFAULT 0,
    pruned_hash TEXT NOT NULL DEFAULT ''
, seal TEXT NOT NULL DEFAULT '', pruned_seal TEXT NOT NULL DEFAULT '');
INSERT INTO "audit_chains" VALUES(0,35,'edf69cbaef03dad7a9d301114fa4fd8b65477ed935ebd4e58762874f11a1ddf4',0,'','f376644df92c01e5faff7bf9fc606c25ead55599fe3a54fcc5b60797adfc3aab','');
INSERT INTO "audit_chains" VALUES(1,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(2,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(3,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(4,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(5,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(6,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(7,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(8,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(9,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(10,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(11,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(12,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(13,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(14,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(15,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(16,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(17,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(18,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(19,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(20,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(21,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(22,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(23,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(24,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(25,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(26,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(27,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(28,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(29,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(30,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(31,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(32,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(33,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(34,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(35,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(36,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(37,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(38,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(39,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(40,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(41,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(42,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(43,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(44,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(45,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(46,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(47,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(48,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(49,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(50,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(51,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(52,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(53,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(54,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(55,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(56,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(57,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(58,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(59,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(60,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(61,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(62,0,'',0,'','','');
INSERT INTO "audit_chains" VALUES(63,0,'',0,'','','');
CREATE TABLE epochs (policy TEXT NOT NULL, keys TEXT NOT NULL, revocations TEXT NOT NULL);
INSERT INTO "epochs" VALUES('e-814accb823ea4f54367315a2','e-eb9e0a76bb9d38039d536316','e-5f44fa7f0e309d3b1e98e683');
CREATE TABLE keys (
    kid TEXT PRIMARY KEY,
    issuer TEXT NOT NULL,
    x TEXT NOT NULL,
    state TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    activated DOUBLE PRECISION,
    retires DOUBLE PRECISION,
    last_used DOUBLE PRECISION
);
INSERT INTO "keys" VALUES('eJvMIOTCMirIFI6jI79mhpiOb3PkTL8nhdvuzuNJDlI','capgate','__9Lfe8-hXlQ2gigFywI1jgzaflsAqTt3ehhRm8yLLw','active',1.79818212057325243951e+09,1798182120.5785,NULL,1.79818212075231885905e+09);
INSERT INTO "keys" VALUES('bUwLxu7Jhbo-BnjeXWYPj8prywKQST6yevp-M8wYs1U','helpdesk','xtGE2QE8oDmB-EjJ0spVXFfVojCA6EppSb4i0UU7z60','revoked',1.7982078097476069927e+09,1.79820780977778506282e+09,1.79820781007899832722e+09,1.79820780983755969997e+09);
CREATE TABLE memory (scope TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (scope, name)) WITHOUT ROWID;
INSERT INTO "memory" VALUES('session:s-5eeafdfe6493de2d4b224b9d','calls','[[0,"2"]]');
INSERT INTO "memory" VALUES('session:s-bb73991215d907b0c30cf152','calls','[[0,"6"]]');
CREATE TABLE policies (
    version INTEGER PRIMARY KEY,
    applied DOUBLE PRECISION NOT NULL,
    actor TEXT NOT NULL,
    comment TEXT NOT NULL,
    policy TEXT NOT NULL,
    pins TEXT NOT NULL
);
INSERT INTO "policies" VALUES(1,1.79818212049532771107e+09,'local/root','','{"principals":{"alice":{"department":"support"},"frank":{"department":"finance"}},"profiles":{"support":{"ttl":"5m","budget":{"calls":50},"tools":{"desk/read_document":{"args":{"path":{"path":["public/**","drafts/**"]}}},"desk/edit_draft":{"args":{"path":{"path":["drafts/**"]},"content":"any"}},"desk/read_ticket":{"args":{"ticket_id":"ticket"},"when":"has(principal.department) && resource.department == principal.department"},"desk/add_ticket_note":{"args":{"ticket_id":"ticket","note":{"max_length":500}},"when":"has(principal.department) && resource.department == principal.department"},"desk/request_export":{"args":{"path":{"path":["public/**"]},"destination":{"email_domain":["partner.example"]}},"approval":{"deferred":true,"expires":"24h"}}}}}}','{"desk":{"read_document":{"name":"read_document","description":"Read a document.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"The document''s path, such as public/handbook.txt."}},"required":["path"],"additionalProperties":false},"outputSchema":{"type":"object","properties":{"path":{"type":"string"},"version":{"type":"integer"},"content":{"type":"string"}},"required":["path","version","content"],"additionalProperties":false},"annotations":{"readOnlyHint":true,"openWorldHint":false}},"edit_draft":{"name":"edit_draft","description":"Replace the content of a draft, or start a new one. Drafts are under drafts/.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"The draft''s path, such as drafts/reply.txt."},"content":{"type":"string","description":"The whole new text."}},"required":["path","content"],"additionalProperties":false},"outputSchema":{"type":"object","properties":{"path":{"type":"string"},"version":{"type":"integer"}},"required":["path","version"],"additionalProperties":false},"annotations":{"readOnlyHint":false,"destructiveHint":true,"openWorldHint":false}},"read_ticket":{"name":"read_ticket","description":"Read a ticket and its notes.","inputSchema":{"type":"object","properties":{"ticket_id":{"type":"string","description":"The ticket''s id, such as T-100."}},"required":["ticket_id"],"additionalProperties":false},"outputSchema":{"type":"object","properties":{"ticket_id":{"type":"string"},"department":{"type":"string"},"customer":{"type":"string"},"subject":{"type":"string"},"body":{"type":"string"},"notes":{"type":"array","items":{"type":"string"}}},"required":["ticket_id","department","customer","subject","body","notes"],"additionalProperties":false},"annotations":{"readOnlyHint":true,"openWorldHint":false}},"add_ticket_note":{"name":"add_ticket_note","description":"Add an internal note to a ticket.","inputSchema":{"type":"object","properties":{"ticket_id":{"type":"string","description":"The ticket''s id, such as T-100."},"note":{"type":"string","description":"The note''s text.","minLength":1}},"required":["ticket_id","note"],"additionalProperties":false},"outputSchema":{"type":"object","properties":{"ticket_id":{"type":"string"},"note_id":{"type":"integer"}},"required":["ticket_id","note_id"],"additionalProperties":false},"annotations":{"readOnlyHint":false,"destructiveHint":false,"openWorldHint":false}},"request_export":{"name":"request_export","description":"Ask for a document to be sent to an outside address. Nothing leaves until a person approves.","inputSchema":{"type":"object","properties":{"path":{"type":"string","description":"The document''s path, such as public/handbook.txt."},"destination":{"type":"string","description":"One email address."}},"required":["path","destination"],"additionalProperties":false},"outputSchema":{"type":"object","properties":{"path":{"type":"string"},"version":{"type":"integer"},"destination":{"type":"string"},"outbox_id":{"type":"integer"}},"required":["path","version","destination","outbox_id"],"additionalProperties":false},"annotations":{"readOnlyHint":false,"destructiveHint":false,"openWorldHint":true},"_meta":{"capgate/deferredOnly":true}}}}');
CREATE TABLE revocations (
    target TEXT NOT NULL,
    value TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    block INTEGER NOT NULL,
    actor TEXT NOT NULL,
    PRIMARY KEY (target, value)
);
INSERT INTO "revocations" VALUES('principal','frank',1.79818213000830507278e+09,1,'local/root');
CREATE TABLE schema_versions (version INTEGER PRIMARY KEY);
INSERT INTO "schema_versions" VALUES(1);
INSERT INTO "schema_versions" VALUES(2);
INSERT INTO "schema_versions" VALUES(3);
CREATE TABLE session_tickets (ticket TEXT NOT NULL, session TEXT NOT NULL, PRIMARY KEY (ticket, session)) WITHOUT ROWID;
INSERT INTO "session_tickets" VALUES('T-100','s-bb73991215d907b0c30cf152');
INSERT INTO "session_tickets" VALUES('T-200','s-bb73991215d907b0c30cf152');
INSERT INTO "session_tickets" VALUES('T-300','s-fadaf32c65a41150c4f6a3d0');
INSERT INTO "session_tickets" VALUES('T-400','s-5eeafdfe6493de2d4b224b9d');
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    root TEXT NOT NULL,
    issuer TEXT NOT NULL,
    principal TEXT NOT NULL,
    began DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL,
    runtime TEXT
) WITHOUT ROWID;
INSERT INTO "sessions" VALUES('s-5eeafdfe6493de2d4b224b9d','s-5eeafdfe6493de2d4b224b9d','helpdesk','erin',1798207804.0,'{"scope":{"session":"s-5eeafdfe6493de2d4b224b9d","issuer":"helpdesk","principal":"erin","profile":"support","tickets":["T-400"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"started":1798207809.0,"attributes":{"groups":["support"]}},"ancestors":[],"began":1798207804.0,"issued":1798207809.0,"ended":1798207810.0703506}',NULL);
INSERT INTO "sessions" VALUES('s-bb73991215d907b0c30cf152','s-bb73991215d907b0c30cf152','capgate','alice',1.7981821205915141105e+09,'{"scope":{"session":"s-bb73991215d907b0c30cf152","issuer":"capgate","principal":"alice","profile":"support","tickets":["T-100","T-200"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"context":{},"started":1798182120.549},"ancestors":[],"began":1798182120.591514,"issued":1798182120.0,"ended":1798182125.222081}','{"command":"capgate mcp","sandboxed":false,"user":"root"}');
INSERT INTO "sessions" VALUES('s-fadaf32c65a41150c4f6a3d0','s-fadaf32c65a41150c4f6a3d0','helpdesk','dana',1798207804.0,'{"scope":{"session":"s-fadaf32c65a41150c4f6a3d0","issuer":"helpdesk","principal":"dana","profile":"support","tickets":["T-300"],"tools":["desk/add_ticket_note","desk/edit_draft","desk/read_document","desk/read_ticket","desk/request_export"],"started":1798207809.0},"ancestors":[],"began":1798207804.0,"issued":1798207809.0,"ended":1798207809.9491847}',NULL);
CREATE TABLE write_trials (padding TEXT NOT NULL);
CREATE UNIQUE INDEX one_active_key ON keys (issuer) WHERE state = 'active';
CREATE INDEX sessions_by_root ON sessions (root);
CREATE INDEX sessions_by_principal ON sessions (principal, began);
CREATE INDEX sessions_by_time ON sessions (began);
CREATE INDEX approvals_by_root ON approvals (root, expires);
CREATE INDEX approvals_by_state ON approvals (state, expires);
CREATE INDEX approvals_by_time ON approvals (created);
CREATE INDEX contents_to_redact ON approval_contents (id) WHERE redacted IS NOT NULL;
CREATE UNIQUE INDEX audit_by_id ON audit (id, kind);
CREATE INDEX audit_by_session ON audit (session, time);
CREATE INDEX audit_by_time ON audit (time);
CREATE INDEX announcements_by_time ON announcements (due);
COMMIT;
